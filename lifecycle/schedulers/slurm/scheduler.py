"""Drains nodes and runs canary jobs through Slurm's own commands on its controller."""

import contextlib
import math
import re
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.access.slurm_agent import SlurmError, SlurmRecord, slurm_complaint, slurm_records, table
from lifecycle.access.transport import DEFAULT_TIMEOUT, Completed, Transport
from lifecycle.errors import TargetError
from lifecycle.names import expand_list, fold
from lifecycle.schedulers.slurm import entry_agent as slurm_entry_agent
from lifecycle.schedulers.slurm.command_log import log_commands
from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler, SchedulerError

_JOBS_AT_ONCE = 64
_REGISTRATION_SECONDS = 60
_SECONDS_TO_ANSWER = 15
# A suspended job's node reads as idle.
_ON_A_NODE = "RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING,RESIZING,SIGNALING,STAGE_OUT"
# Not JobID, which for the tasks of an array is not the id that users see.
_JOB_COLUMNS = ["JobArrayID", "NodeList", "UserName", "State", "Requeue", "BatchFlag"]
# What Slurm says of a job that ended, or was changed, after we listed it.
_GONE_OR_CHANGED = ("Invalid job id", "already completing", "already finished", "presently disabled")
_FAULT = ("DOWN", "FAIL", "ERROR", "INVALID_REG")
_SLURMS_OWN_REASON = "Not responding"
# Slurm adds these to a drained node's reason when it goes through a long reboot.
_ADDED_BY_A_REBOOT = re.compile(r" : (Not responding|Node unexpectedly rebooted)")


class Slurm(Scheduler):
    """A client that runs Slurm's commands on its controller, over SSH."""

    def __init__(self, transport: Transport, controller: str) -> None:
        self._transport, self.controller = transport, controller

    def states(self) -> dict[str, NodeState]:
        # Nodes first: one that reads as drained here can have no job that the later listing lacks.
        records = self.node_records()
        return node_states(records, self._squeue(_ON_A_NODE, _JOB_COLUMNS))

    def drain(self, nodes: Collection[str], reason: str) -> None:
        if nodes:
            self._run("scontrol", "update", f"NodeName={fold(nodes)}", "State=DRAIN", f"Reason={reason}")

    def undrain(self, nodes: Collection[str]) -> None:
        if nodes:
            self._await_registration(nodes)
            self._run("scontrol", "update", f"NodeName={fold(nodes)}", "State=RESUME")

    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        ids = {job.id for job in jobs if job.id and (job.can_requeue or not requeue)}
        if ids and not requeue:
            self._run("scancel", "--quiet", *sorted(ids))
        elif ids:
            # A heterogeneous job, such as 7+1, is requeued as a whole. Without Incomplete, one that has just ended
            # would run again.
            whole = sorted({each.partition("+")[0] for each in ids})
            self._run("scontrol", "requeue", "Incomplete", *whole, harmless=_GONE_OR_CHANGED)

    def has_waiting_jobs(self) -> bool:
        """Whether jobs wait for room, so that Slurm may be keeping idle nodes for them."""
        return not {"Resources", "Priority"}.isdisjoint(row["Reason"] for row in self._squeue("PENDING", ["Reason"]))

    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        records = self.node_records()
        states = node_states(records, [])
        ours = [node for node in nodes if node in states and states[node].reason == drained_for]
        taken = {node for node, record in records.items() if "RESERVED" in state_flags(record)}
        taken |= self.in_standing_reservations()  # A new one does not show in its nodes' state at once.
        reserved = [node for node in nodes if node in taken and node not in ours]
        loan = f"{_reservation(drained_for)}-loan"
        commands = {}
        for node, record in records.items():
            if node in nodes:
                commands[node] = [
                    *("srun", "--nodes=1", f"--nodelist={node}", "--job-name=lifecycle-canary", "--chdir=/", "--quiet"),
                    *(f"--immediate={math.ceil(canary.timeout)}", f"--time={math.ceil(canary.timeout / 60)}"),
                    *[f"--partition={record.get('Partitions')}"] * bool(record.get("Partitions")),
                    *[f"--gres=gpu:{canary.gpus}"] * bool(canary.gpus),
                    *[f"--reservation={_reservation(drained_for)}"] * (node in ours),
                    *[f"--reservation={loan}"] * (node in reserved),
                    *("sh", "-c", canary.script),
                ]
        try:
            if ours:
                self._reserve(ours, drained_for)
            request = {"commands": commands, "timeout": canary.timeout, "at_once": _JOBS_AT_ONCE}
            patience = (canary.timeout + 15) * math.ceil(len(nodes) / _JOBS_AT_ONCE) + 30
            with self.borrowing(reserved, loan, patience):
                answers = self._ask(request, patience)
        finally:
            if ours:
                self.tidy(drained_for)
        return {node: answers.get(node, "Slurm does not know it") for node in nodes}

    def tidy(self, drained_for: str) -> None:
        name = _reservation(drained_for)
        if found := self._reservations().get(name):
            states = self.states()
            self.drain([node for node in expand_list(found["Nodes"]) if not states[node].reason], drained_for)
            self._end_reservation(name)

    def in_standing_reservations(self) -> set[str]:
        """The nodes of partitions that are reserved as a whole, and not for maintenance."""
        return {
            node
            for record in self._reservations().values()
            if "PART_NODES" in record.get("Flags", "") and "MAINT" not in record["Flags"]
            for node in expand_list(record["Nodes"])
        }

    @contextlib.contextmanager
    def borrowing(self, nodes: Collection[str], name: str, seconds: float) -> Iterator[None]:
        """Not even root may use another's reservation, so this lays one over it. If we are killed, it runs out."""
        if nodes:
            if name in self._reservations():
                self._end_reservation(name)
            self._create_reservation(nodes, name, str(math.ceil(seconds / 60) + 1), "OVERLAP")
        try:
            yield
        finally:
            if nodes:
                self._end_reservation(name)

    def _create_reservation(self, nodes: Collection[str], name: str, duration: str, flag: str) -> None:
        self._run(
            *("scontrol", "create", "reservation", f"ReservationName={name}", "StartTime=now", f"Duration={duration}"),
            *(f"Flags={flag},IGNORE_JOBS", f"Nodes={fold(nodes)}", f"Users={self._run('id', '-un').strip()}"),
        )

    def _end_reservation(self, name: str) -> None:
        self._run("scancel", f"--reservation={name}")
        for tries_left in reversed(range(60)):  # It is in use until its jobs have ended.
            try:
                self._run("scontrol", "delete", f"ReservationName={name}")
                return
            except SchedulerError:
                if not tries_left:
                    raise
                time.sleep(0.5)

    def _reserve(self, nodes: list[str], drained_for: str) -> None:
        """A drained node takes no job at all, so for the canary a reservation keeps other work off it."""
        self._create_reservation(nodes, _reservation(drained_for), "UNLIMITED", "MAINT")
        self.undrain(nodes)

    def _await_registration(self, nodes: Collection[str]) -> None:
        """A controller that has just started resumes no node that it has yet to hear from."""
        deadline = time.monotonic() + _REGISTRATION_SECONDS
        while time.monotonic() < deadline:
            records = self.node_records()
            if not any("UNKNOWN" in state_flags(records[node]) for node in nodes if node in records):
                return
            time.sleep(0.5)

    def node_records(self) -> dict[str, SlurmRecord]:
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
        answer = self._ask({"argv": argv, "timeout": timeout}, timeout + _SECONDS_TO_ANSWER)
        if "error" in answer:
            raise SchedulerError(f"{self.controller}: {answer['error']}")
        return Completed(*answer["done"])

    def _run(self, *argv: str, harmless: tuple[str, ...] = ()) -> str:
        """Returns a command's output. It may fail, if each line of its complaint has one of the `harmless` phrases."""
        done = self.attempt(argv)
        serious = [line for line in done.stderr.splitlines() if not any(phrase in line for phrase in harmless)]
        if done.status and (serious or not done.stderr):
            complaint = slurm_complaint(done.status, done.stdout, "\n".join(serious))
            raise SchedulerError(f"{argv[0]} on {self.controller}: {complaint}")
        return done.stdout

    def _ask(self, request: dict[str, Any], timeout: float) -> Any:
        program = read_program(Path(slurm_entry_agent.__file__))
        try:
            answer = self._transport.ask(self.controller, program, request, timeout)
        except TargetError as error:
            raise SchedulerError(f"{self.controller}: {error}") from None
        if "argv" in request:  # The answer for canary jobs is keyed by node.
            log_commands(self.controller, answer)
        return answer


def state_flags(node: SlurmRecord) -> set[str]:
    """Returns the words of a node's state, such as IDLE and DRAIN."""
    return set(re.findall(r"[A-Z_]+", node.get("State", "DOWN").replace("*", "+NOT_RESPONDING")))


def node_states(nodes: dict[str, SlurmRecord], jobs: list[SlurmRecord]) -> dict[str, NodeState]:
    """Combines scontrol's records of nodes with squeue's of jobs."""
    running: dict[str, list[Job]] = {}
    for row in jobs:
        # Slurm requeues only batch jobs that allow it. One that is ending holds nothing up.
        can_requeue = row["State"] == "COMPLETING" or "0" not in (row["Requeue"], row["BatchFlag"])
        job = Job(row["JobArrayID"], f"job {row['JobArrayID']} of {row['UserName']}", can_requeue=can_requeue)
        for node in expand_list(row["NodeList"]):
            running.setdefault(node, []).append(job)
    states = {}
    for node, record in nodes.items():
        flags = state_flags(record)
        out = not flags.isdisjoint(("DRAIN", *_FAULT))
        reason: str | None = _ADDED_BY_A_REBOOT.sub("", record.get("Reason", "no reason given"))
        if not out or ("DRAIN" not in flags and reason == _SLURMS_OWN_REASON):
            reason = None
        busy = running.get(node, [])
        if not busy and not flags.isdisjoint(("ALLOCATED", "MIXED", "COMPLETING")):
            busy = [Job("", "a job that is ending, or that this user cannot see")]
        states[node] = NodeState(not flags.isdisjoint(_FAULT), "NOT_RESPONDING" not in flags, reason, tuple(busy))
    return states


def _reservation(drained_for: str) -> str:
    return re.sub(r"\W+", "-", drained_for)
