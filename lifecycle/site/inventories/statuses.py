"""Decides whether a source marks a device as out of use. Each function returns the reason, or None."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from lifecycle.site.inventories.variables import is_plain_words, label_of
from lifecycle.site.tables import words_of

STATUS_VARIABLES = ("status", "device_status", "node_status", "host_status", "asset_status", "lifecycle_status")
_IN_USE_FLAGS = ("enabled", "in_service", "in_use")
_OUT_OF_USE_FLAGS = ("decommissioned", "retired")
USE_VARIABLES = (*STATUS_VARIABLES, *_IN_USE_FLAGS, *_OUT_OF_USE_FLAGS, "state")

_IN_USE = (
    r"active|staged|in ?(service|use)|(in )?prod(uction)?|online|up|live|running|deployed|provisioned|operational|"
    r"enabled|present|ready|available|healthy|ok|idle|alloc(ated)?|mix(ed)?|true|yes|y|on|1"
)
_OUT_OF_USE = r"decom(mission\w*)?|retired|disposed|inactive|rma|out of service"
_NOT_RUNNING = r"offline|planned|failed|spare|inventory|disabled|not (active|in use|in service)"


def _matches(value: Any, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, " ".join(words_of(str(value).lower()))))


def inactive_by_status(status: Any, title: str = "status") -> str | None:
    """Returns a reason for any status that is not known to mean "in use" (such as `active`)."""
    status = label_of(status)
    if status in (None, "") or _matches(status, _IN_USE):
        return None
    is_shown = isinstance(status, bool | int) or is_plain_words(status)
    return f"its {title} is {status if is_shown else 'not known to mean that it is in use'}"


def inactive_by_variables(variables: Mapping[str, Any]) -> str | None:
    """Returns a reason only for words that clearly mean out of use.

    Variables are free-form, and a status like `canary` must not remove a node from a linked inventory.
    """
    for name in STATUS_VARIABLES:
        status = label_of(variables.get(name))
        is_free_word = is_plain_words(status) and not _matches(status, rf"(.* )?({_OUT_OF_USE}|{_NOT_RUNNING})( .*)?")
        if not is_free_word and (why := inactive_by_status(status)):
            return why
    for name in _IN_USE_FLAGS:
        if why := inactive_by_status(variables.get(name), f"`{name}`"):
            return why
    # Playbooks use `state` for much else, such as keepalived's MASTER.
    if _matches(state := variables.get("state"), f"{_OUT_OF_USE}|{_NOT_RUNNING}"):
        return inactive_by_status(state, "state")
    return next((f"it is {name}" for name in _OUT_OF_USE_FLAGS if _matches(variables.get(name), "true|yes|1")), None)


def inactive_by_groups(groups: Iterable[str]) -> str | None:
    pattern = rf"({_OUT_OF_USE})( (host|node|server|device)s)?"
    return next((f"it is in the group {group}" for group in groups if _matches(group, pattern)), None)
