"""Calls to the program on Slurm's controllers."""

from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.access.relay import ask_as_work
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.schedulers.slurm.scheduling.jobs_agent import SECONDS_TO_END


def ask(transport: Transport, node: str, call: str, **arguments: Any) -> Any:
    """Makes a call of entry_agent.py that only reads. Raises TargetError."""
    return _result(transport.ask(node, _program(), {"call": call, "arguments": arguments}))


def tell(transport: Transport, node: str, call: str, **arguments: Any) -> None:
    """Makes a call of entry_agent.py that changes something. Raises TargetError."""
    _result(ask_as_work(transport, node, _program(), {"call": call, "arguments": arguments}, SECONDS_TO_END + 120))


def _program() -> str:
    return read_program(Path(__file__).with_name("entry_agent.py"))


def _result(answer: dict[str, Any]) -> Any:
    if "error" in answer:
        raise TargetError(answer["error"])
    return answer["result"]
