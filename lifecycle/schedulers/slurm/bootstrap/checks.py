"""Checks that Slurm records its jobs, and that it can run one on every node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle.names import count_of, fold
from lifecycle.node.slurm.commands import slurm_config
from lifecycle.node.slurm.gres import MIG_TYPE, gres_counts
from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, compute_nodes
from lifecycle.schedulers.slurm.scheduler import Slurm
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, poll_findings
from lifecycle.sdk.scheduler import SchedulerError
from lifecycle.sdk.stage import CheckScope, Finding, Verdict

_WAIT_SECONDS = 90
_JOB_SECONDS = 180
_BUSY = ("allocated", "mixed", "completing", "reserved", "planned")


@dataclass(frozen=True)
class _NodeStatus:
    """What sinfo shows of a node."""

    finding: Finding
    """It has passed if the node is idle."""
    gres: str = ""
    is_only_reserved: bool = False
    """Whether the node has no jobs, and is in a reservation."""


def accounting(env: Environment, scope: CheckScope) -> list[Finding]:
    """Checks that slurmctld has registered with slurmdbd. It also starts without it, and then records nothing."""
    controller = env.site.configs[BOOTSTRAP].slurm.controller
    if controller not in scope.targets:
        return []
    slurm = Slurm(env.connections.ssh, controller)

    def check() -> list[Finding]:
        try:
            config = slurm.attempt(["scontrol", "show", "config"])
            clusters = slurm.attempt(["sacctmgr", "-nP", "show", "cluster", "format=Cluster,ControlPort"])
        except SchedulerError as error:
            return [Finding(controller, Verdict.UNKNOWN, str(error))]
        problems = [result.complaint for result in (config, clusters) if result.status]
        name = slurm_config(config.stdout).get("ClusterName", "")
        if not problems and not re.search(rf"(?m)^{re.escape(name)}\|[1-9]", clusters.stdout):
            problems.append(f"the controller of {name} has not registered with slurmdbd")
        return [finding(controller, problems, f"slurmdbd answers, and the controller of {name} has registered")]

    return poll_findings(scope, _WAIT_SECONDS, check)


def job(env: Environment, scope: CheckScope) -> list[Finding]:
    """Runs one job across all idle nodes with the same GPUs, which asks for all their GPUs and MIG instances."""
    controller = env.site.configs[BOOTSTRAP].slurm.controller
    sizes = {name: size for name, size in compute_nodes(env.site).items() if name in scope.targets}
    if not sizes:
        return []
    if controller in scope.unsettled:
        return [Finding(node, Verdict.UNKNOWN, f"the controller {controller} is not ready") for node in sizes]
    slurm = Slurm(env.connections.ssh, controller)
    statuses: dict[str, _NodeStatus] = {}

    def read_statuses() -> list[Finding]:
        statuses.update(_node_statuses(slurm, list(sizes)))
        return [status.finding for status in statuses.values()]

    idle = {
        found.target for found in poll_findings(scope, _WAIT_SECONDS, read_statuses) if found.verdict is Verdict.PASSED
    }
    # A reserved node still shows as idle for some time after its reservation was made.
    without_jobs = idle.union(node for node, status in statuses.items() if status.is_only_reserved)
    findings: list[Finding] = []
    try:
        reserved = without_jobs & slurm.reserved_partition_nodes() if without_jobs else set()
        groups: dict[tuple[str, bool], list[str]] = {}
        for node, status in statuses.items():
            if node in idle or node in reserved:
                groups.setdefault((_gres_to_request(sizes[node].gpus, status.gres), node in reserved), []).append(node)
            else:
                findings.append(status.finding)
        for (gres, is_reserved), nodes in groups.items():
            with slurm.borrow(nodes if is_reserved else [], CHECK_PARTITION, _JOB_SECONDS):
                findings += _run_job(slurm, nodes, gres, is_reserved)
    except SchedulerError as error:
        return [Finding(node, Verdict.UNKNOWN, str(error)) for node in sizes]
    return findings


def _gres_to_request(gpus: int, gres_in_slurm: str) -> str:
    """Returns all of a node's GPUs. A MIG layout changes wave by wave, so only Slurm knows which one a node has."""
    if re.search(f"gpu:{MIG_TYPE}", gres_in_slurm):
        return ",".join(f"gpu:{name}:{count}" for name, count in sorted(gres_counts(gres_in_slurm).items()))
    return f"gpu:{gpus}" if gpus else ""


def _node_statuses(slurm: Slurm, nodes: Sequence[str]) -> dict[str, _NodeStatus]:
    argv = ["sinfo", "--Node", "--noheader", f"--partition={CHECK_PARTITION}", "--format=%N|%T|%G|%E"]
    try:
        done = slurm.attempt(argv)
    except SchedulerError as error:
        return {node: _NodeStatus(Finding(node, Verdict.UNKNOWN, str(error))) for node in nodes}
    if done.status:
        return {node: _NodeStatus(Finding(node, Verdict.FAILED, f"sinfo: {done.complaint}")) for node in nodes}
    rows = {row[0]: row[1:] for line in done.stdout.splitlines() if len(row := line.split("|", 3)) == 4}
    statuses = {}
    for node in nodes:
        state, gres, reason = rows.get(node, ("not known", "", "none"))
        verdict = Verdict.PASSED if state == "idle" else Verdict.BUSY if state.rstrip("+-") in _BUSY else Verdict.FAILED
        detail = f"Slurm has it as {state}" + ("" if reason == "none" else f" ({reason})")
        statuses[node] = _NodeStatus(Finding(node, verdict, detail), gres, (state, reason) == ("reserved", "none"))
    return statuses


def _run_job(slurm: Slurm, nodes: list[str], gres: str, is_reserved: bool) -> list[Finding]:
    gpus, has_mig = sum(gres_counts(gres).values()), gres.count(":") > 1
    argv = ["srun", f"--partition={CHECK_PARTITION}", f"--nodes={len(nodes)}", f"--nodelist={fold(nodes)}"]
    argv += ["--job-name=lifecycle-check", "--immediate=30", "--time=2", "--chdir=/"]
    if gpus:
        argv.append(f"--gres={gres}")
    if has_mig:
        argv.append("--mem=256M")  # The default memory, once for each instance, may not fit.
    if is_reserved:
        argv.append(f"--reservation={CHECK_PARTITION}")
    try:
        done = slurm.attempt([*argv, "sh", "-c", 'echo "$SLURMD_NODENAME ${SLURM_GPUS_ON_NODE:-0}"'], _JOB_SECONDS)
    except SchedulerError as error:
        return [Finding(node, Verdict.UNKNOWN, str(error)) for node in nodes]
    # srun says this of any job that did not start in time, whatever the cause.
    if done.status and "nodes are busy" in done.stderr:
        if _has_other_work(slurm, nodes):
            return [Finding(node, Verdict.BUSY, "other work was ahead of the job") for node in nodes]
        return [
            Finding(node, Verdict.FAILED, "the job did not start, though no work was ahead of it") for node in nodes
        ]
    lines = set() if done.status else set(done.stdout.splitlines())
    summary = f"ran one job on {count_of(len(nodes), 'node')}, with {gres if has_mig else count_of(gpus, 'GPU')} each"
    failure = f"the job failed: {done.complaint}"
    return [finding(node, [] if f"{node} {gpus}" in lines else [failure], summary) for node in nodes]


def _has_other_work(slurm: Slurm, nodes: list[str]) -> bool:
    return slurm.has_waiting_jobs() or any(
        status.finding.verdict is Verdict.BUSY for status in _node_statuses(slurm, nodes).values()
    )
