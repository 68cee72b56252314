"""Logs the commands of a request to a switch's API, with the switch's reply to each, and without secrets."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from lifecycle.log import logged
from lifecycle.stages.fabric.vendor_config.secrets import masked, scrubbed

log = logging.getLogger(__name__)

AnswerT = TypeVar("AnswerT")
_LONGEST_REPLY = 2000
_READS = ("show ", "ping ")
_PREAMBLES = ("enable", "terminal dont-ask")


class Reply(NamedTuple):
    """What a switch answered to one command."""

    text: str = ""
    is_rejection: bool = False


def send_logged(
    switch: str, commands: Sequence[str], send: Callable[[], AnswerT], replies_in: Callable[[AnswerT], Sequence[Reply]]
) -> AnswerT:
    """Calls `send`, and returns its answer. `replies_in` finds in that the replies, in the order of the commands.

    A request that only reads is logged at DEBUG, and without its output, which can be the whole config.
    """
    shown = [masked(command) for command in commands]
    proper = [command for command in shown if command not in _PREAMBLES]
    if all(command.startswith(_READS) for command in proper):
        log.debug("%s: reading: %s", switch, "; ".join(proper))
        answer = send()
        for reply in replies_in(answer):
            if reply.is_rejection:  # This is routine, as releases differ in their commands.
                log.debug("%s: not available: %s", switch, scrubbed(reply.text)[:_LONGEST_REPLY])
        return answer
    if len(proper) > 1:
        log_sending(log, switch, shown)
    with logged(log, switch, f"send {len(shown)} commands" if len(proper) > 1 else f"send `{proper[0]}`") as exchange:
        answer, exchange.result = send(), "accepted"
        for number, (command, reply) in enumerate(zip(shown, replies_in(answer), strict=False), 1):
            if reply.is_rejection:
                exchange.result = "rejected"
                reason = scrubbed(reply.text, commands)[:_LONGEST_REPLY]
                log.warning("%s: the switch rejected command %d, `%s`: %s", switch, number, command, reason)
            elif reply.text.strip() and not command.startswith(_READS):
                log.info("%s: `%s` printed: %s", switch, command, scrubbed(reply.text, commands)[:_LONGEST_REPLY])
    return answer


def log_sending(logger: logging.Logger, switch: str, masked_commands: Sequence[str]) -> None:
    """Logs commands before they are sent, because a change can cut off its own answer."""
    # Every line names the switch, so that `grep SWITCH` keeps them all.
    logger.info("%s: sending:%s", switch, "".join(f"\n{switch}> {command}" for command in masked_commands))
