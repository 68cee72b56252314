"""The `limits` key: resource limits, as files for pam_limits and for systemd, which starts services without PAM."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.services.kind import UnitName
from lifecycle.sdk.document import MAY_LOCK_OUT, Document
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import OneOrMany, matching
from lifecycle.units import KIB, SECONDS

# By item, how many of systemd's units make one of PAM's.
_FACTORS = {
    **dict.fromkeys(("as", "core", "data", "fsize", "memlock", "rss", "stack"), KIB),
    **dict.fromkeys(("locks", "msgqueue", "nice", "nofile", "nproc", "rtprio", "sigpending"), 1),
    "cpu": SECONDS["m"],
}
# Too little of these ends a login's processes, and PAM denies a session whose nofile is over fs.nr_open.
_NEEDED_TO_LOG_IN = ("as", "cpu", "data", "fsize", "nofile", "nproc", "stack")
_UNLIMITED = "unlimited"
_SIDES = ("soft", "hard")
# On Debian, `*` does not cover root.
_EVERYONE = ("*", "root")


def _limit_name(name: str) -> str:
    domain, slash, item = name.rpartition("/")
    if item not in _FACTORS:
        raise ProblemError(f"{item!r} is not a limit", f"Use one of {', '.join(sorted(_FACTORS))}.")
    if slash and not re.fullmatch(r"@?[A-Za-z_][\w.@-]{0,63}", domain, re.ASCII):
        raise ProblemError(f"{domain!r} is not a user or a group", f'Write {item}, alice/{item} or "@hpc/{item}".')
    return name


Amount = Annotated[
    str,
    matching(
        r"unlimited|infinity|0|-?[1-9]\d{0,14}",
        "a limit's value",
        "Give `unlimited` or a whole number. Sizes are in KiB, and cpu is in minutes.",
    ),
]


class LimitEntry(Entry):
    value: Amount = ""
    soft: Amount = ""
    hard: Amount = ""
    services: Annotated[list[UnitName], OneOrMany] = []  # noqa: RUF012

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"value": text}

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        both = dict.fromkeys(_SIDES, settings.pop("value")) if self.value else {}
        return both | settings


def _checked(item: str, text: str) -> str:
    if item == "nice":
        if text.isalpha() or not -20 <= int(text) <= 19:
            raise ProblemError(f"{text} is not a nice level", "Give a number from -20 to 19.")
        return text
    if text.startswith("-") and text != "-1":
        raise ProblemError(f"{text} is negative", "Give `unlimited`, or a number from 0 up.")
    return text if text.isdigit() else _UNLIMITED


def _allowance(item: str, value: str) -> float:
    """Returns a number that grows with what the limit allows."""
    return float("inf") if value == _UNLIMITED else -int(value) if item == "nice" else int(value)


def _for_systemd(item: str, value: str) -> str:
    if item == "nice":
        return f"{int(value):+d}"  # Without a sign it would be the kernel's raw value.
    return "infinity" if value == _UNLIMITED else str(int(value) * _FACTORS[item])


def _declared_limit(name: str, settings: Settings, _: BuildInputs) -> Document:
    domain, _slash, item = name.rpartition("/")
    values = {side: _checked(item, settings[side]) for side in _SIDES if side in settings}
    has_both = len(values) == len(_SIDES)
    if not values:
        raise ProblemError("the limit has no value", "Give `value`, or `soft` and `hard`.")
    if has_both and _allowance(item, values["soft"]) > _allowance(item, values["hard"]):
        raise ProblemError("the soft limit allows more than the hard one", "Raise `hard`, or lower `soft`.")
    lines = (f"{who} {side} {item} {values[side]}\n" for who in ([domain] if domain else _EVERYONE) for side in values)
    # Of two lines for root the later wins, so the file for everyone has to sort first.
    path = f"/etc/security/limits.d/zz-lifecycle-{f'for-{domain}' if domain else 'all'}-{item}.conf"
    timer = [MAY_LOCK_OUT] if item in _NEEDED_TO_LOG_IN else []
    document = {("files", path): file_resource(path, "".join(lines).encode(), mode="0644", also=timer)}
    for unit in settings.get("services", ()):
        if not has_both:
            raise ProblemError("systemd sets the soft and the hard limit together", "Give both, or `value`.")
        amounts = ":".join(dict.fromkeys(_for_systemd(item, value) for value in values.values()))
        path = f"/etc/systemd/system/{unit}.service.d/zz-lifecycle-{item}.conf"
        content = f"[Service]\nLimit{item.upper()}={amounts}\n"
        document["files", path] = file_resource(path, content.encode(), mode="0644", restart=[unit])
    return document


DECLARATION = Declaration(Annotated[str, AfterValidator(_limit_name)], LimitEntry, _declared_limit)
