"""Stops, restarts and starts systemd units. Ansible's module would take a task and a new Python for each unit."""

import os
import time
from typing import Any, Dict, List

from lifecycle.node.changes import NotWrittenError, converge_all, run_tool
from lifecycle.node.reading import output_of

Unit = Dict[str, Any]
_JOB_SECONDS = 3600
_SETTLE_SECONDS = 2
_AT_REST = ("inactive", "failed")
_NEEDS_NO_ENABLING = ("enabled", "static", "generated", "transient", "alias")


def _show(name: str) -> Dict[str, str]:
    shown = output_of(["systemctl", "show", "--property=LoadState,ActiveState,NRestarts,Result", "--", name])
    return dict(line.partition("=")[::2] for line in shown.splitlines())


def _systemctl(action: str, name: str, check: bool) -> bool:
    if not check:
        run_tool("systemctl", action, "--", name, seconds=_JOB_SECONDS)
    return True


def _set_enabled(unit: Unit, check: bool) -> bool:
    def state() -> str:
        return output_of(["systemctl", "is-enabled", "--", unit["name"]], check=False).strip()

    if unit["enabled"] is None:
        return False
    before = state()
    if before in _NEEDS_NO_ENABLING if unit["enabled"] else before != "enabled":
        return False
    _systemctl("enable" if unit["enabled"] else "disable", unit["name"], check)
    # A unit that only enables others stays `indirect`.
    return before != "indirect" if check else state() != before


def _stop(unit: Unit, check: bool) -> bool:
    shown = _show(unit["name"])
    changed = shown["LoadState"] != "not-found" and _set_enabled(unit, check)
    return (shown["ActiveState"] not in _AT_REST and _systemctl("stop", unit["name"], check)) or changed


def _start(unit: Unit, check: bool) -> bool:
    changed = _set_enabled(unit, check)
    is_up = _show(unit["name"])["ActiveState"] in ("active", "activating", "reloading")
    return (not is_up and _systemctl("start", unit["name"], check)) or changed


def _trigger(unit: Unit, check: bool) -> bool:
    """Restarts or reloads a unit, if it ran before the first was restarted."""
    shown = unit["before"]
    if shown["LoadState"] == "not-found" and not check:
        raise NotWrittenError("there is no such unit")
    if shown["ActiveState"] in _AT_REST:
        return False
    return _systemctl("start" if shown["ActiveState"] == "deactivating" else unit["action"], unit["name"], check)


def _require_up(unit: Unit, check: bool) -> bool:
    shown = _show(unit["name"])
    if shown["ActiveState"] != "active" or shown.get("NRestarts", "0") != "0":
        del shown["LoadState"]
        raise NotWrittenError("it did not stay up: " + ", ".join(map("=".join, sorted(shown.items()))))
    return False


def stop_services(units: List[Unit], check: bool) -> List[str]:
    return converge_all(_stop, units, check)


def start_services(order: Dict[str, Any], check: bool) -> List[str]:
    reloaded = []
    if order["daemon_reload"] and os.path.isdir("/run/systemd/system") and not check:
        run_tool("systemctl", "daemon-reload")
        reloaded = ["unit files"]
    names = [unit["name"] for unit in order["start"] + order["triggered"]]
    if names and not check:
        # A unit that has failed too often in a row refuses to start, even with its good config back.
        output_of(["systemctl", "reset-failed", "--", *names], check=False)
    # A unit that another's restart pulls in has its new config already. Restarting it could make that other one fail.
    triggered = [dict(unit, before=_show(unit["name"])) for unit in order["triggered"]]
    touched = converge_all(_trigger, triggered, check)
    touched += [name for name in converge_all(_start, order["start"], check) if name not in touched]
    if touched and not check:
        # systemd calls a simple service started as soon as it is forked, before it has read its config.
        time.sleep(_SETTLE_SECONDS)
        converge_all(_require_up, [{"name": name} for name in touched], check)
    return reloaded + touched
