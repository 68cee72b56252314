"""Runs acceptance tests on many nodes in parallel."""

import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.hardware.acceptance import run_acceptance
from lifecycle.node.hardware.acceptance_logs import read_all_logs
from lifecycle.node.hardware.logs import fatal_among
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import Finding, Verdict
from lifecycle.stages.hardware.acceptance.dcgm import evaluate_diag
from lifecycle.stages.hardware.acceptance.model import Acceptance, Nccl
from lifecycle.stages.hardware.acceptance.nccl import Bandwidth, read_bandwidth
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.in_band.logs import parse_logs
from lifecycle.stages.hardware.in_band.model import DEFAULT_TIMEOUT, InBand
from lifecycle.stages.hardware.in_band.output import Output

TOPIC = "bus_bandwidth"
_MIN_PEERS = 2
# How long the processes of the previous test get to release the GPUs.
_SETTLE_SECONDS = 10
_WORST_FIRST = (Verdict.FAILED, Verdict.UNKNOWN, Verdict.BUSY, Verdict.PASSED)

Result = tuple[Verdict, str]


class BandwidthNote(BaseModel):
    """The stored result of a node's last NCCL test that passed. Nodes of the same profile are compared with it."""

    command: str
    gb_per_second: float


@dataclass
class _TestState:
    results: list[Result] = field(default_factory=list)
    bandwidth: Bandwidth | None = None
    is_over: bool = False
    """Whether the node cannot run any further test."""
    has_begun: bool = False
    was_loaded: bool = False
    stopped_responding: bool = False


def run_tests(env: Environment, tests: Mapping[str, Acceptance], peers: Mapping[str, str]) -> list[Finding]:
    """Runs the tests, and returns one finding for each node. `peers` maps all nodes of the site to their profiles."""
    states = {node: _TestState() for node in tests}
    profiles = env.site.configs[NAME].profiles

    async def test(node: str) -> None:
        await _test_node(env, node, tests[node], states[node])
        if states[node].was_loaded:
            states[node].results += await _check_logs(env, node, profiles[peers[node]].in_band or InBand())

    for node, error in env.connections.ssh.each(tests, test).items():
        if isinstance(error, TargetError):
            states[node].results.append((Verdict.UNKNOWN, str(error)))
            states[node].stopped_responding = states[node].has_begun
    _compare_bandwidths(env, tests, states, peers)
    return [
        Finding(
            node,
            min((verdict for verdict, _ in state.results), key=_WORST_FIRST.index),
            "; ".join(detail for _, detail in state.results),
            may_have_broken=state.stopped_responding,
        )
        for node, state in states.items()
    ]


async def _test_node(env: Environment, node: str, tests: Acceptance, state: _TestState) -> None:
    # This tells a node that was unreachable from the start from one that stopped responding under load.
    await env.connections.ssh.execute(node, ["true"], b"", DEFAULT_TIMEOUT)
    state.has_begun = True
    if dcgm := tests.dcgm:
        argv = ["dcgmi", "diag", "-r", str(dcgm.level), "-j"]
        if output := await _run(env, node, state, argv, dcgm.seconds):
            verdict, detail = evaluate_diag(output)
            state.results.append((verdict, f"DCGM level {dcgm.level} {detail}"))
    if tests.nccl and not state.is_over:
        output = await _run(env, node, state, tests.nccl.command, tests.nccl.timeout)
        if isinstance(found := output and read_bandwidth(output), Bandwidth):
            state.bandwidth = found
        elif found:
            state.results.append((found[0], f"the NCCL test {found[1]}"))


async def _run(env: Environment, node: str, state: _TestState, argv: Sequence[str], timeout: float) -> Output | None:
    """Returns the output of a test that ran to its end. Otherwise adds the reason to the results, and returns None."""
    program = Program.of(run_acceptance)
    settle = _SETTLE_SECONDS if state.results else 0
    request = {"argv": list(argv), "timeout": timeout, "smi_timeout": DEFAULT_TIMEOUT, "settle": settle}
    answer = await env.connections.ssh.answer_of(node, program, request, timeout + 2 * DEFAULT_TIMEOUT + 60)
    if "mig" in answer:
        state.results.append((Verdict.UNKNOWN, f"{argv[0]} was not run: it does not support GPUs in MIG mode"))
        state.is_over = True
        return None
    output = Output(**(answer.get("test") or answer["smi"]))
    state.was_loaded = state.was_loaded or ("test" in answer and not output.is_missing)
    if "smi" in answer:
        state.results.append(_why_not_run(output, argv[0]))
        state.is_over = True
    elif output.status is None:
        state.results.append((Verdict.FAILED, f"{argv[0]} did not finish within {timeout:g} s"))
        state.is_over = True
    elif output.status < 0:
        state.results.append((Verdict.FAILED, f"{argv[0]} was ended by signal {-output.status}"))
    elif output.status in (126, 127):
        state.results.append((Verdict.UNKNOWN, f"{argv[0]} cannot be started: {output.complaint}"))
    else:
        return output
    return None


async def _check_logs(env: Environment, node: str, rules: InBand) -> list[Result]:
    """Returns the problems in the node's logs. A test can pass although its load has broken a link or a GPU."""
    program = Program.of(read_all_logs)
    logged = parse_logs(*await env.connections.ssh.answer_of(node, program, rules.timeout, 2 * rules.timeout + 30))
    if fatal := fatal_among(logged.events, rules.severities):
        return [(Verdict.FAILED, f"the kernel logged {', '.join(fatal[:8])}")]
    # A ring buffer that has wrapped around still covers the time of the tests.
    return [(Verdict.UNKNOWN, logged.problem)] if logged.problem and not logged.was_read else []


def _why_not_run(smi: Output, test: str) -> Result:
    if smi.status is None:
        return Verdict.FAILED, f"{test} was not run: nvidia-smi gave no answer within {DEFAULT_TIMEOUT:g} s"
    if jobs := {word for word in map(str.strip, smi.out.splitlines()) if word.isdigit()}:
        processes = "1 process" if len(jobs) == 1 else f"{len(jobs)} processes"
        return Verdict.BUSY, f"{test} was not run: the GPUs are in use by {processes}"
    return Verdict.UNKNOWN, f"{test} was not run: nvidia-smi: {smi.complaint}"


def _compare_bandwidths(
    env: Environment, tests: Mapping[str, Acceptance], states: Mapping[str, _TestState], peers: Mapping[str, str]
) -> None:
    """Checks each measured bandwidth against the minimum and the node's peers, and stores those that pass."""
    measured = {
        node: (nccl, state.bandwidth)
        for node, state in states.items()
        if (nccl := tests[node].nccl) and state.bandwidth
    }
    if not measured:
        return
    # A node that is below the minimum must not lower the median for the others.
    notes = {
        node: BandwidthNote(command=shlex.join(nccl.command), gb_per_second=found.gb_per_second)
        for node, (nccl, found) in measured.items()
        if found.gb_per_second >= (nccl.min_bus_bandwidth or 0)
    }
    stored = {node: BandwidthNote.model_validate(note) for node, note in env.notes(TOPIC).items()}
    groups: dict[tuple[str | None, str], dict[str, float]] = {}
    for node, note in (stored | notes).items():
        if node in peers:
            groups.setdefault((peers[node], note.command), {})[node] = note.gb_per_second
    passing = {}
    for node, (nccl, found) in measured.items():
        group = groups.get((peers.get(node), shlex.join(nccl.command)), {})
        result = _check_bandwidth(nccl, found, [figure for peer, figure in group.items() if peer != node])
        states[node].results.append(result)
        if result[0] is Verdict.PASSED:
            passing[node] = notes[node].model_dump()
    env.set_notes(TOPIC, passing)


def _check_bandwidth(nccl: Nccl, found: Bandwidth, of_peers: list[float]) -> Result:
    figure, notes, is_slow = found.gb_per_second, [str(found)], False
    if least := nccl.min_bus_bandwidth:
        is_slow = figure < least
        notes.append(f"{'below' if is_slow else 'meets'} the minimum of {least:g} GB/s")
    if nccl.min_vs_peers and len(of_peers) < _MIN_PEERS:
        notes.append(f"too few peers to compare with ({len(of_peers)} of {_MIN_PEERS})")
    # All-reduce on a single GPU uses no bus, and its figure is zero.
    elif nccl.min_vs_peers and (median := statistics.median(of_peers)):
        share = 100 * figure / median
        lags = share < nccl.min_vs_peers
        against = f"{int(share)}% of the median of {len(of_peers)} peers ({median:.1f} GB/s)"
        notes.append(f"{against}, below the minimum of {nccl.min_vs_peers:g}%" if lags else against)
        is_slow = is_slow or lags
    return Verdict.FAILED if is_slow else Verdict.PASSED, ", ".join(notes)
