"""Switches a server on and off through its BMC. Success is judged by the power state, not by the answer to a reset."""

import contextlib
import time
from collections.abc import Callable

from lifecycle.access.errors import UnresponsiveError
from lifecycle.access.own_machine import is_own_server
from lifecycle.access.redfish import client
from lifecycle.access.redfish.channel import Answer
from lifecycle.access.redfish.client import Redfish
from lifecycle.access.redfish.documents import Resource, at, objects
from lifecycle.access.redfish.errors import FailingBmcError, UnreadableError
from lifecycle.errors import TargetError
from lifecycle.host.waiting import poll, retry

POWER_SECONDS = 90.0
SHUTDOWN_SECONDS = 300.0
POLL_SECONDS = 1.0
_TEMPORARY_ERRORS = (UnresponsiveError, UnreadableError, FailingBmcError)
_RESTARTS_GENTLEST_FIRST = ("GracefulRestart", "GracefulShutdown", "ForceRestart")


class _NotReadyError(TargetError):
    """The BMC has refused a restart for now, and has done nothing."""


def power_state(redfish: Redfish) -> str | None:
    """Returns On, Off, or a state between them such as PoweringOn. Returns None if the BMC gives none."""
    state = redfish.host(fresh=True).get("PowerState")
    return state if isinstance(state, str) else None


def power_on(redfish: Redfish) -> None:
    _power_on_from(redfish, power_state(redfish))


def power_off(redfish: Redfish) -> None:
    """Switches the server off at once, without asking the operating system."""
    if power_state(redfish) != "Off":
        _switch_power(redfish, "Off", "ForceOff")


def power_cycle(redfish: Redfish) -> None:
    power_off(redfish)
    _power_on_from(redfish, "Off")


def restart(redfish: Redfish) -> None:
    """Restarts the server as gently as the BMC allows, or switches it on if it is off. The caller awaits the boot."""
    retry(lambda: _restart_once(redfish), on=_NotReadyError, every=client.NOT_READY_PAUSES)


def _restart_once(redfish: Redfish) -> None:
    if (state := power_state(redfish)) in ("Off", "PoweringOff"):
        _power_on_from(redfish, state)
        return
    allowed = _allowed_reset_types(redfish) or ["GracefulRestart"]
    reset_type = next((name for name in _RESTARTS_GENTLEST_FIRST if name in allowed), None)
    if reset_type is None:
        power_cycle(redfish)
    elif reset_type == "GracefulShutdown":
        _switch_power(redfish, "Off", reset_type, seconds=SHUTDOWN_SECONDS)
        _power_on_from(redfish, "Off")
    elif not (answer := _reset_request(redfish, reset_type)()).ok:
        # The power state cannot show whether a restart has happened, so it is repeated only after a clear "not now".
        error_type = _NotReadyError if answer.status == 409 or answer.is_not_ready else TargetError
        raise error_type(f"{reset_type} was refused: {answer.complaint}")


def _power_on_from(redfish: Redfish, state: str | None) -> None:
    if state == "PoweringOff":
        state = _wait_for_state(redfish, "Off", SHUTDOWN_SECONDS)
    if state == "PoweringOn":
        _require_state(redfish, "On", POWER_SECONDS)
    elif state != "On":
        _switch_power(redfish, "On", "On", "ForceOn")


def _switch_power(redfish: Redfish, wanted: str, *reset_types: str, seconds: float | None = None) -> None:
    """Brings the power to a state. The reset is sent again only if it is seen not to have happened."""
    seconds = seconds or POWER_SECONDS
    send, pauses, unclear_tries_left = _reset_request(redfish, *reset_types), list(client.NOT_READY_PAUSES), 2
    while True:
        try:
            answer: Answer | None = send()
        except _TEMPORARY_ERRORS as error:
            answer, problem = None, f"{reset_types[0]} got no answer: {error}"
        if answer and answer.ok:
            return _require_state(redfish, wanted, seconds)
        if answer:
            problem = f"{reset_types[0]} was refused: {answer.complaint}"
        if answer and (answer.status in (400, 409, 429) or answer.is_not_ready):
            may_repeat = bool(pauses)
            state = _wait_for_state(redfish, wanted, pauses.pop(0) if pauses else 0)
        elif answer and answer.status < 500:
            raise TargetError(problem)
        else:
            # The reset may have been carried out, so it gets all the time that this takes.
            unclear_tries_left -= 1
            state, may_repeat = _wait_for_state(redfish, wanted, seconds), unclear_tries_left > 0
        if state == wanted:
            return None
        if state == f"Powering{wanted}":
            return _require_state(redfish, wanted, seconds)
        if not may_repeat:
            raise TargetError(f"{problem}, and the power is {state or 'not reported'}")


def _require_state(redfish: Redfish, wanted: str, seconds: float) -> None:
    if _wait_for_state(redfish, wanted, seconds) != wanted:
        found = "not on" if wanted == "On" else "still on"
        raise TargetError(f"the server is {found} {seconds:g} s after it was switched {wanted.lower()}")


def _wait_for_state(redfish: Redfish, wanted: str, seconds: float) -> str | None:
    """Returns the state as soon as it is the wanted one, or else the state after `seconds`.

    A BMC may stop answering during a power change, so failed reads are repeated for at least POWER_SECONDS.
    """
    began = time.monotonic()
    try:
        return poll(
            lambda: power_state(redfish),
            until=lambda state: state == wanted or time.monotonic() - began >= seconds,
            every=POLL_SECONDS,
            timeout=max(seconds, POWER_SECONDS),
            retry_on=_TEMPORARY_ERRORS,
        )
    except _TEMPORARY_ERRORS as error:
        raise type(error)(f"the power cannot be read: {error}") from None


def _reset_request(redfish: Redfish, *reset_types: str) -> Callable[[], Answer]:
    """Returns a function that sends the first of these resets that the BMC allows."""
    # Plans leave this machine's node out, but its BMC may have been given to another node.
    if is_own_server(redfish.host().get("UUID")):
        raise TargetError("its server is the machine that this command runs on, which is never reset; check its `url`")
    allowed, target = _allowed_reset_types(redfish), _reset_action(redfish)["target"]
    usable = [name for name in reset_types if allowed is None or name in allowed]
    # Some BMCs list only the types that suit the current state, so one that is not listed is still tried.
    return lambda: redfish.request("POST", target, {"ResetType": (usable or reset_types)[0]}, retry=False)


def _reset_action(redfish: Redfish) -> Resource:
    action: Resource = at(redfish.host(), "Actions", "#ComputerSystem.Reset")
    if not at(action, "target"):
        raise TargetError("it offers no way to switch the server on or off")
    return action


def _allowed_reset_types(redfish: Redfish) -> list[str] | None:
    """Returns the reset types that the BMC lists, or None if it lists none."""
    action = _reset_action(redfish)
    allowed = action.get("ResetType@Redfish.AllowableValues")
    if not allowed and (info := action.get("@Redfish.ActionInfo")):
        with contextlib.suppress(*_TEMPORARY_ERRORS):
            parameters = objects(redfish.get(info).get("Parameters"))
            allowed = next(
                (item.get("AllowableValues") for item in parameters if item.get("Name") == "ResetType"), None
            )
    return allowed or None
