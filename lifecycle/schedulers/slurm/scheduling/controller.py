"""Calls node/slurm/scheduling/entry.py on Slurm's controllers, and logs each call with the commands that it ran."""

import json
import logging
from collections.abc import Callable
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.access.transport import Transport
from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.node.slurm.scheduling.entry import run_call
from lifecycle.node.slurm.scheduling.jobs import SECONDS_TO_END
from lifecycle.schedulers.slurm.command_log import log_commands, without_passwords

log = logging.getLogger(__name__)

_WRITE_SECONDS = SECONDS_TO_END + 120


def ask(transport: Transport, node: str, call: str, **arguments: Any) -> Any:
    """Makes a call that only reads, and returns its result. Raises TargetError."""
    return _call(node, call, arguments, lambda request: transport.ask(node, Program.of(run_call), request))


def tell(transport: Transport, node: str, call: str, **arguments: Any) -> None:
    """Makes a call that changes something. Raises TargetError."""
    _call(
        node,
        call,
        arguments,
        lambda request: transport.ask(node, Program.of(run_call, effect="changes"), request, _WRITE_SECONDS),
    )


def _call(node: str, call: str, arguments: dict[str, Any], send: Callable[[Any], Any]) -> Any:
    subject = [arguments[name] for name in ("kind", "key") if name in arguments]
    with logged(log, node, " ".join(("Slurm:", call, *subject))) as exchange:
        # These are settings, and the old and new lines of partitions. A result can hold other parts of slurm.conf.
        exchange.detail = without_passwords(json.dumps(arguments))
        answer = send({"call": call, "arguments": arguments})
        log_commands(node, answer)
        if "error" in answer:
            exchange.result = f"failed: {without_passwords(answer['error'])}"
    if "error" in answer:
        raise TargetError(without_passwords(answer["error"]))
    return answer["result"]
