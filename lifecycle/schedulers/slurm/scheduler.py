"""Drains nodes and runs canary jobs through Slurm's own commands on its controller."""

import contextlib
import logging
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.access.transport import DEFAULT_TIMEOUT, Completed, Transport
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll, retry
from lifecycle.log import logged
from lifecycle.names import expand_list, fold
from lifecycle.node.slurm.commands import SlurmError, SlurmRecord, slurm_complaint, slurm_records, table
from lifecycle.node.slurm.entry import run_call
from lifecycle.schedulers.slurm.command_log import log_commands
from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler, SchedulerError

log = logging.getLogger(__name__)

_JOBS_AT_ONCE = 64
_REGISTRATION_SECONDS = 60
_SECONDS_TO_ANSWER = 15
# Suspended jobs must be listed too, since their nodes read as idle.
_ON_A_NODE = "RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING,RESIZING,SIGNALING,STAGE_OUT"
# For the tasks of an array, JobID is not the id that users see.
_JOB_COLUMNS = ["JobArrayID", "NodeList", "UserName", "State", "Requeue", "BatchFlag"]
# What Slurm says of a job that ended, or was changed, after we listed it.
_JOB_IS_GONE = ("Invalid job id", "already completing", "already finished", "presently disabled")
_FAULT_FLAGS = ("DOWN", "FAIL", "ERROR", "INVALID_REG")
_SLURMS_OWN_REASON = "Not responding"
# Slurm adds these to a drained node's reason when it goes through a long reboot.
_ADDED_BY_A_REBOOT = re.compile(r" : (Not responding|Node unexpectedly rebooted)")


class Slurm(Scheduler):
    """A client that runs Slurm's commands on its controller, over SSH."""

    def __init__(self, transport: Transport, controller: str) -> None:
        self._transport, self.controller = transport, controller

    def states(self) -> dict[str, NodeState]:
        # Nodes are read first. Then a node that reads as drained has no job that squeue's later list lacks.
        records = self.node_records()
        return node_states(records, self._squeue(_ON_A_NODE, _JOB_COLUMNS))

    def drain(self, nodes: Collection[str], reason: str) -> None:
        if nodes:
            self._run("scontrol", "update", f"NodeName={fold(nodes)}", "State=DRAIN", f"Reason={reason}")

    def undrain(self, nodes: Collection[str]) -> None:
        if nodes:
            self._wait_for_registration(nodes)
            self._run("scontrol", "update", f"NodeName={fold(nodes)}", "State=RESUME")

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        ids = {job.id for job in jobs if job.id and (job.can_requeue or not requeue)}
        if ids and not requeue:
            self._run("scancel", "--quiet", *sorted(ids))
        elif ids:
            # A heterogeneous job, such as 7+1, is requeued as a whole. Without Incomplete, one that has just ended
            # would run again.
            whole = sorted({job_id.partition("+")[0] for job_id in ids})
            self._run("scontrol", "requeue", "Incomplete", *whole, harmless=_JOB_IS_GONE)

    def has_waiting_jobs(self) -> bool:
        """Returns whether jobs wait for resources, so that Slurm may be keeping idle nodes for them."""
        return not {"Resources", "Priority"}.isdisjoint(row["Reason"] for row in self._squeue("PENDING", ["Reason"]))

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        records = self.node_records()
        states = node_states(records, [])
        drained = [node for node in nodes if node in states and states[node].reason == drained_for]
        taken = {node for node, record in records.items() if "RESERVED" in state_flags(record)}
        taken |= self.reserved_partition_nodes()  # A new reservation does not show in its nodes' state at once.
        borrowed = [node for node in nodes if node in taken and node not in drained]
        own, loan = _reservation_name(drained_for), f"{_reservation_name(drained_for)}-loan"
        reservations = dict.fromkeys(drained, own) | dict.fromkeys(borrowed, loan)
        commands = {
            node: _canary_command(node, record.get("Partitions"), reservations.get(node), canary)
            for node, record in records.items()
            if node in nodes
        }
        seconds = (canary.timeout + _SECONDS_TO_ANSWER) * math.ceil(len(nodes) / _JOBS_AT_ONCE) + 30
        try:
            if drained:
                self._reserve(drained, drained_for)
            with self.borrow(borrowed, loan, seconds):
                failures = self._run_jobs(commands, canary.timeout, seconds)
        finally:
            if drained:
                self.clean_up_canary(drained_for)
        return {node: failures.get(node, "Slurm does not know it") for node in nodes}

    def clean_up_canary(self, drained_for: str) -> None:
        name = _reservation_name(drained_for)
        if reservation := self._reservations().get(name):
            states = self.states()
            self.drain([node for node in expand_list(reservation["Nodes"]) if not states[node].reason], drained_for)
            self._end_reservation(name)

    def reserved_partition_nodes(self) -> set[str]:
        """Returns the nodes of partitions that are reserved as a whole, other than for maintenance."""
        return {
            node
            for record in self._reservations().values()
            if "PART_NODES" in record.get("Flags", "") and "MAINT" not in record["Flags"]
            for node in expand_list(record["Nodes"])
        }

    @contextlib.contextmanager
    def borrow(self, nodes: Collection[str], name: str, seconds: float) -> Iterator[None]:
        """Lets our jobs run on reserved nodes during the block, through a second reservation that overlaps.

        Not even root may use somebody else's reservation. If this process is killed, ours ends by itself.
        """
        if nodes:
            if name in self._reservations():
                self._end_reservation(name)
            self._create_reservation(nodes, name, str(math.ceil(seconds / 60) + 1), "OVERLAP")
        try:
            yield
        finally:
            if nodes:
                self._end_reservation(name)

    def _run_jobs(self, commands: dict[str, list[str]], job_seconds: float, seconds: float) -> dict[str, str | None]:
        """Runs each node's srun command, and returns why it failed, or None."""
        request = {"commands": commands, "timeout": job_seconds, "at_once": _JOBS_AT_ONCE}
        with logged(log, self.controller, f"srun of the canary job on {fold(commands)}") as exchange:
            failures: dict[str, str | None] = self._send(request, seconds)
            if failed := [node for node, failure in failures.items() if failure]:
                exchange.result = f"failed on {fold(failed)}"
            # Without the site's script, which is the last argument.
            exchange.detail = "\n".join(" ".join(argv[:-1]) for argv in commands.values())
        return failures

    def _create_reservation(self, nodes: Collection[str], name: str, duration: str, flag: str) -> None:
        self._run(
            *("scontrol", "create", "reservation", f"ReservationName={name}", "StartTime=now", f"Duration={duration}"),
            *(f"Flags={flag},IGNORE_JOBS", f"Nodes={fold(nodes)}", f"Users={self._run('id', '-un').strip()}"),
        )

    def _end_reservation(self, name: str) -> None:
        self._run("scancel", f"--reservation={name}")
        # The reservation is in use until its jobs have ended.
        retry(
            lambda: self._run("scontrol", "delete", f"ReservationName={name}"),
            on=SchedulerError,
            every=0.5,
            attempts=60,
        )

    def _reserve(self, nodes: list[str], drained_for: str) -> None:
        """Replaces the nodes' drain by a reservation, which keeps other jobs off them and lets the canary run."""
        self._create_reservation(nodes, _reservation_name(drained_for), "UNLIMITED", "MAINT")
        self.undrain(nodes)

    def _wait_for_registration(self, nodes: Collection[str]) -> None:
        """Waits until slurmctld has heard from the nodes. Just after its start, it cannot resume any other."""

        def are_registered() -> bool:
            records = self.node_records()
            return not any("UNKNOWN" in state_flags(records[node]) for node in nodes if node in records)

        poll(are_registered, every=0.5, timeout=_REGISTRATION_SECONDS)

    def node_records(self) -> dict[str, SlurmRecord]:
        """Returns what `scontrol show nodes` prints, by node."""
        return slurm_records(self._run("scontrol", "--all", "--oneliner", "show", "nodes"), "NodeName")

    def _squeue(self, states: str, columns: list[str]) -> list[SlurmRecord]:
        layout = "|,".join(f"{column}:0" for column in columns)  # A width of 0 cuts nothing off.
        try:
            return table(
                self._run("squeue", "--all", "--noheader", f"--states={states}", f"--Format={layout}"), columns
            )
        except SlurmError as error:
            raise SchedulerError(f"squeue on {self.controller}: {error}") from None

    def _reservations(self) -> dict[str, SlurmRecord]:
        return slurm_records(self._run("scontrol", "--oneliner", "show", "reservation"), "ReservationName")

    def attempt(self, argv: Sequence[str], timeout: float = DEFAULT_TIMEOUT) -> Completed:
        """Runs a command on the controller, and returns its result even if it failed."""
        answer = self._send({"argv": argv, "timeout": timeout}, timeout + _SECONDS_TO_ANSWER)
        log_commands(self.controller, answer)
        if "error" in answer:
            raise SchedulerError(f"{self.controller}: {answer['error']}")
        return Completed(*answer["done"])

    def _run(self, *argv: str, harmless: tuple[str, ...] = ()) -> str:
        """Returns a command's output. A failure is ignored if each line of its error has a `harmless` phrase."""
        done = self.attempt(argv)
        serious = [line for line in done.stderr.splitlines() if not any(phrase in line for phrase in harmless)]
        if done.status and (serious or not done.stderr):
            complaint = slurm_complaint(done.status, done.stdout, "\n".join(serious))
            raise SchedulerError(f"{argv[0]} on {self.controller}: {complaint}")
        return done.stdout

    def _send(self, request: dict[str, Any], timeout: float) -> Any:
        program = Program.of(run_call)
        try:
            return self._transport.ask(self.controller, program, request, timeout)
        except TargetError as error:
            raise SchedulerError(f"{self.controller}: {error}") from None


def _canary_command(node: str, partitions: str | None, reservation: str | None, canary: Canary) -> list[str]:
    argv = ["srun", "--nodes=1", f"--nodelist={node}", "--job-name=lifecycle-canary", "--chdir=/", "--quiet"]
    argv += [f"--immediate={math.ceil(canary.timeout)}", f"--time={math.ceil(canary.timeout / 60)}"]
    if partitions:
        argv.append(f"--partition={partitions}")
    if canary.gpus:
        argv.append(f"--gres=gpu:{canary.gpus}")
    if reservation:
        argv.append(f"--reservation={reservation}")
    return [*argv, "sh", "-c", canary.script]


def state_flags(node: SlurmRecord) -> set[str]:
    """Returns the words of a node's state, such as IDLE and DRAIN."""
    return set(re.findall(r"[A-Z_]+", node.get("State", "DOWN").replace("*", "+NOT_RESPONDING")))


def node_states(nodes: dict[str, SlurmRecord], jobs: list[SlurmRecord]) -> dict[str, NodeState]:
    """Combines scontrol's records of nodes with squeue's of jobs."""
    running: dict[str, list[Job]] = {}
    for row in jobs:
        # Slurm requeues only batch jobs that allow it. A job that is ending needs no requeue.
        can_requeue = row["State"] == "COMPLETING" or "0" not in (row["Requeue"], row["BatchFlag"])
        job = Job(row["JobArrayID"], f"job {row['JobArrayID']} of {row['UserName']}", can_requeue=can_requeue)
        for node in expand_list(row["NodeList"]):
            running.setdefault(node, []).append(job)
    states = {}
    for node, record in nodes.items():
        flags = state_flags(record)
        is_out_of_service = not flags.isdisjoint(("DRAIN", *_FAULT_FLAGS))
        reason: str | None = _ADDED_BY_A_REBOOT.sub("", record.get("Reason", "no reason given"))
        if not is_out_of_service or ("DRAIN" not in flags and reason == _SLURMS_OWN_REASON):
            reason = None
        busy = running.get(node, [])
        if not busy and not flags.isdisjoint(("ALLOCATED", "MIXED", "COMPLETING")):
            busy = [Job("", "a job that is ending, or that this user cannot see")]
        states[node] = NodeState(not flags.isdisjoint(_FAULT_FLAGS), "NOT_RESPONDING" not in flags, reason, tuple(busy))
    return states


def _reservation_name(drained_for: str) -> str:
    return re.sub(r"\W+", "-", drained_for)
