"""Whether Slurm can run work."""

import re
from collections.abc import Sequence

from lifecycle.access.slurm_agent import slurm_config
from lifecycle.kinds.gpus.gres_agent import MIG_TYPE, gres_counts
from lifecycle.names import count_of, fold
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, compute_nodes
from lifecycle.schedulers.slurm.scheduler import Slurm
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, patiently
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_PATIENCE_SECONDS = 90
_JOB_SECONDS = 180
_IDLE_BUT_RESERVED = "Slurm has it as reserved"
_BUSY = ("allocated", "mixed", "completing", "reserved", "planned")


def accounting(env: Environment, scope: CheckScope) -> list[Finding]:
    """slurmctld starts without its database too, from a cache, and then records nothing."""
    controller = env.site.configs["bootstrap"].slurm.controller
    if controller not in scope.targets:
        return []
    slurm = Slurm(env.connections.ssh, controller)

    def look() -> list[Finding]:
        try:
            config = slurm.attempt(["scontrol", "show", "config"])
            listed = slurm.attempt(["sacctmgr", "-nP", "show", "cluster", "format=Cluster,ControlPort"])
        except SchedulerError as error:
            return [Finding(controller, Verdict.UNKNOWN, str(error))]
        problems = [each.complaint for each in (config, listed) if each.status]
        name = slurm_config(config.stdout).get("ClusterName", "")
        if not problems and not re.search(rf"(?m)^{re.escape(name)}\|[1-9]", listed.stdout):
            problems.append(f"the controller of {name} has not registered with slurmdbd")
        return [finding(controller, problems, f"slurmdbd answers, and the controller of {name} has registered")]

    return patiently(scope, _PATIENCE_SECONDS, look)


def job(env: Environment, scope: CheckScope) -> list[Finding]:
    """One job across all like nodes, with all their GPUs and MIG instances. A node with other work is left alone."""
    controller = env.site.configs["bootstrap"].slurm.controller
    nodes = {name: size for name, size in compute_nodes(env.site).items() if name in scope.targets}
    if not nodes:
        return []
    if controller in scope.unsettled:
        return [Finding(node, Verdict.UNKNOWN, f"the controller {controller} is not ready") for node in nodes]
    in_slurm: dict[str, str] = {}
    slurm = Slurm(env.connections.ssh, controller)
    states = patiently(scope, _PATIENCE_SECONDS, lambda: _node_states(slurm, list(nodes), in_slurm))
    # A node shows as reserved only some time after its reservation was made.
    idle = {each.target for each in states if each.verdict is Verdict.PASSED or each.detail == _IDLE_BUT_RESERVED}
    try:
        lent = idle & slurm.in_standing_reservations() if idle else set()
        findings = [each for each in states if each.verdict is not Verdict.PASSED and each.target not in lent]
        like: dict[tuple[str, bool], list[str]] = {}
        for node in (each.target for each in states if each.verdict is Verdict.PASSED or each.target in lent):
            like.setdefault((_all_of(nodes[node].gpus, in_slurm[node]), node in lent), []).append(node)
        for (gres, is_lent), names in like.items():
            with slurm.borrowing(names * is_lent, CHECK_PARTITION, _JOB_SECONDS):
                findings += _run_job(slurm, names, gres, is_lent)
    except SchedulerError as error:
        return [Finding(node, Verdict.UNKNOWN, str(error)) for node in nodes]
    return findings


def _all_of(gpus: int, in_slurm: str) -> str:
    """What to ask for. A layout changes wave by wave, so it is Slurm that knows which one a node has."""
    if re.search(f"gpu:{MIG_TYPE}", in_slurm):
        return ",".join(f"gpu:{name}:{count}" for name, count in sorted(gres_counts(in_slurm).items()))
    return f"gpu:{gpus}" if gpus else ""


def _node_states(slurm: Slurm, nodes: Sequence[str], gres: dict[str, str]) -> list[Finding]:
    """Also fills in each node's `gres`."""
    argv = ["sinfo", "--Node", "--noheader", f"--partition={CHECK_PARTITION}", "--format=%N|%T|%G|%E"]
    try:
        done = slurm.attempt(argv)
    except SchedulerError as error:
        return [Finding(node, Verdict.UNKNOWN, str(error)) for node in nodes]
    if done.status:
        return [Finding(node, Verdict.FAILED, f"sinfo: {done.complaint}") for node in nodes]
    rows = {row[0]: row[1:] for line in done.stdout.splitlines() if len(row := line.split("|", 3)) == 4}
    findings = []
    for node in nodes:
        state, gres[node], reason = rows.get(node, ("not known", "", "none"))
        verdict = Verdict.PASSED if state == "idle" else Verdict.BUSY if state.rstrip("+-") in _BUSY else Verdict.FAILED
        findings.append(
            Finding(node, verdict, f"Slurm has it as {state}" + ("" if reason == "none" else f" ({reason})"))
        )
    return findings


def _run_job(slurm: Slurm, names: list[str], gres: str, is_lent: bool) -> list[Finding]:
    gpus, is_divided = sum(gres_counts(gres).values()), gres.count(":") > 1
    argv = ["srun", f"--partition={CHECK_PARTITION}", f"--nodes={len(names)}", f"--nodelist={fold(names)}"]
    argv += [
        "--job-name=lifecycle-check",
        "--immediate=30",
        "--time=2",
        "--chdir=/",
        *[f"--gres={gres}"] * bool(gpus),
        *["--mem=256M"] * is_divided,  # A default for each instance may not fit.
        *[f"--reservation={CHECK_PARTITION}"] * is_lent,
    ]
    try:
        done = slurm.attempt([*argv, "sh", "-c", 'echo "$SLURMD_NODENAME ${SLURM_GPUS_ON_NODE:-0}"'], _JOB_SECONDS)
    except SchedulerError as error:
        return [Finding(node, Verdict.UNKNOWN, str(error)) for node in names]
    # srun says the same of any job that did not start in time.
    if done.status and "nodes are busy" in done.stderr:
        if _has_other_work(slurm, names):
            return [Finding(node, Verdict.BUSY, "other work was ahead of the job") for node in names]
        return [
            Finding(node, Verdict.FAILED, "the job did not start, though no work was ahead of it") for node in names
        ]
    ran = set(done.stdout.splitlines())
    each = gres if is_divided else count_of(gpus, "GPU")
    summary = f"ran one job on {count_of(len(names), 'node')}, with {each} each"
    return [
        finding(
            node, [] if not done.status and f"{node} {gpus}" in ran else [f"the job failed: {done.complaint}"], summary
        )
        for node in names
    ]


def _has_other_work(slurm: Slurm, names: list[str]) -> bool:
    return slurm.has_waiting_jobs() or any(each.verdict is Verdict.BUSY for each in _node_states(slurm, names, {}))
