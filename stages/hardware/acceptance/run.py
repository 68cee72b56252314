"""Runs acceptance tests on nodes side by side."""

import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Finding, Verdict
from lifecycle.stages.hardware.acceptance.dcgm import judge_diag
from lifecycle.stages.hardware.acceptance.model import Acceptance, Nccl
from lifecycle.stages.hardware.acceptance.nccl import Bandwidth, read_bandwidth
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.inside.agents import LOG_AGENTS, TOOLS_AGENT
from lifecycle.stages.hardware.inside.log_agent import fatal_among
from lifecycle.stages.hardware.inside.logs import parse_logs
from lifecycle.stages.hardware.inside.model import DEFAULT_TIMEOUT, InBand
from lifecycle.stages.hardware.inside.output import Output

TOPIC = "bus_bandwidth"
_LEAST_PEERS = 2
# For the processes of the test before to leave the GPUs.
_SETTLE = 10
_WORST_FIRST = (Verdict.FAILED, Verdict.UNKNOWN, Verdict.BUSY, Verdict.PASSED)

Result = tuple[Verdict, str]


@dataclass
class _Trial:
    results: list[Result] = field(default_factory=list)
    bandwidth: Bandwidth | None = None
    is_over: bool = False
    """Whether the node is in no state for a further test."""
    has_begun: bool = False
    was_loaded: bool = False
    gave_out: bool = False


def run_tests(env: Environment, tests: Mapping[str, Acceptance], peers: Mapping[str, str]) -> list[Finding]:
    """`peers` has the profile of every node of the site."""
    trials = {node: _Trial() for node in tests}
    profiles = env.site.configs[NAME].profiles

    async def test(node: str) -> None:
        await _try(env, node, tests[node], trials[node])
        if trials[node].was_loaded:
            trials[node].results += await _judge_log(env, node, profiles[peers[node]].in_band or InBand())

    for node, error in env.connections.ssh.each(tests, test).items():
        if isinstance(error, TargetError):
            trials[node].results.append((Verdict.UNKNOWN, str(error)))
            trials[node].gave_out = trials[node].has_begun
    _compare(env, tests, trials, peers)
    return [
        Finding(
            node,
            min((verdict for verdict, _ in trial.results), key=_WORST_FIRST.index),
            "; ".join(detail for _, detail in trial.results),
            may_have_broken=trial.gave_out,
        )
        for node, trial in trials.items()
    ]


async def _try(env: Environment, node: str, tests: Acceptance, trial: _Trial) -> None:
    # To tell a node that was never reached from one that was lost under load.
    await env.connections.ssh.execute(node, ["true"], b"", DEFAULT_TIMEOUT)
    trial.has_begun = True
    if dcgm := tests.dcgm:
        argv = ["dcgmi", "diag", "-r", str(dcgm.level), "-j"]
        if ran := await _run(env, node, trial, argv, dcgm.seconds):
            verdict, detail = judge_diag(ran)
            trial.results.append((verdict, f"DCGM level {dcgm.level} {detail}"))
    if tests.nccl and not trial.is_over:
        ran = await _run(env, node, trial, tests.nccl.command, tests.nccl.timeout)
        if isinstance(found := ran and read_bandwidth(ran), Bandwidth):
            trial.bandwidth = found
        elif found:
            trial.results.append((found[0], f"the NCCL test {found[1]}"))


async def _run(env: Environment, node: str, trial: _Trial, argv: Sequence[str], timeout: float) -> Output | None:
    """The output of a test that ran to its end. For any other, the trial gets the reason."""
    program = read_program(TOOLS_AGENT, Path(__file__).with_name("agent.py"))
    settle = _SETTLE if trial.results else 0
    request = {"argv": list(argv), "timeout": timeout, "patience": DEFAULT_TIMEOUT, "settle": settle}
    answer = await env.connections.ssh.answer_of(node, program, request, timeout + 2 * DEFAULT_TIMEOUT + 60)
    if "mig" in answer:
        trial.results.append((Verdict.UNKNOWN, f"{argv[0]} was not run: it does not support GPUs in MIG mode"))
        trial.is_over = True
        return None
    ran = Output(**(answer.get("test") or answer["smi"]))
    trial.was_loaded = trial.was_loaded or ("test" in answer and not ran.is_missing)
    if "smi" in answer:
        trial.results.append(_obstacle(ran, argv[0]))
        trial.is_over = True
    elif ran.status is None:
        trial.results.append((Verdict.FAILED, f"{argv[0]} did not finish within {timeout:g} s"))
        trial.is_over = True
    elif ran.status < 0:
        trial.results.append((Verdict.FAILED, f"{argv[0]} was ended by signal {-ran.status}"))
    elif ran.status in (126, 127):
        trial.results.append((Verdict.UNKNOWN, f"{argv[0]} cannot be started: {ran.complaint}"))
    else:
        return ran
    return None


async def _judge_log(env: Environment, node: str, rules: InBand) -> list[Result]:
    """Returns what speaks against the node in its log. A test can pass while its load breaks a link or a GPU."""
    program = read_program(*LOG_AGENTS, Path(__file__).with_name("logs_agent.py"))
    logged = parse_logs(*await env.connections.ssh.answer_of(node, program, rules.timeout, 2 * rules.timeout + 30))
    if fatal := fatal_among(logged.events, rules.severities):
        return [(Verdict.FAILED, f"the kernel logged {', '.join(fatal[:8])}")]
    # A ring that has wrapped still has the time of the tests.
    return [(Verdict.UNKNOWN, logged.problem)] if logged.problem and not logged.was_read else []


def _obstacle(smi: Output, test: str) -> Result:
    if smi.status is None:
        return Verdict.FAILED, f"{test} was not run: nvidia-smi gave no answer within {DEFAULT_TIMEOUT:g} s"
    if jobs := {word for word in map(str.strip, smi.out.splitlines()) if word.isdigit()}:
        return Verdict.BUSY, f"{test} was not run: the GPUs are in use by {len(jobs)} process{'es' * (len(jobs) > 1)}"
    return Verdict.UNKNOWN, f"{test} was not run: nvidia-smi: {smi.complaint}"


def _compare(
    env: Environment, tests: Mapping[str, Acceptance], trials: Mapping[str, _Trial], peers: Mapping[str, str]
) -> None:
    measured = {
        node: (nccl, trial.bandwidth)
        for node, trial in trials.items()
        if (nccl := tests[node].nccl) and trial.bandwidth
    }
    if not measured:
        return
    # A node below the threshold is no measure for the others.
    notes: dict[str, dict[str, Any]] = {
        node: {"command": shlex.join(nccl.command), "gb_per_second": found.gb_per_second}
        for node, (nccl, found) in measured.items()
        if found.gb_per_second >= (nccl.min_bus_bandwidth or 0)
    }
    groups: dict[tuple[str | None, str], dict[str, float]] = {}
    for node, note in (env.notes(TOPIC) | notes).items():
        if node in peers:
            groups.setdefault((peers[node], note["command"]), {})[node] = note["gb_per_second"]
    passing = {}
    for node, (nccl, found) in measured.items():
        group = groups.get((peers.get(node), shlex.join(nccl.command)), {})
        result = _judge(nccl, found, [figure for peer, figure in group.items() if peer != node])
        trials[node].results.append(result)
        if result[0] is Verdict.PASSED:
            passing[node] = notes[node]
    env.set_notes(TOPIC, passing)


def _judge(nccl: Nccl, found: Bandwidth, of_peers: list[float]) -> Result:
    figure, notes, is_slow = found.gb_per_second, [str(found)], False
    if least := nccl.min_bus_bandwidth:
        is_slow = figure < least
        notes.append(f"{'below' if is_slow else 'meets'} the minimum of {least:g} GB/s")
    if nccl.min_vs_peers and len(of_peers) < _LEAST_PEERS:
        notes.append(f"too few peers to compare with ({len(of_peers)} of {_LEAST_PEERS})")
    # All-reduce on a single GPU uses no bus, and its figure is zero.
    elif nccl.min_vs_peers and (median := statistics.median(of_peers)):
        share = 100 * figure / median
        lags = share < nccl.min_vs_peers
        against = f"{int(share)}% of the median of {len(of_peers)} peers ({median:.1f} GB/s)"
        notes.append(f"{against}, below the minimum of {nccl.min_vs_peers:g}%" if lags else against)
        is_slow = is_slow or lags
    return Verdict.FAILED if is_slow else Verdict.PASSED, ", ".join(notes)
