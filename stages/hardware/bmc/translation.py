"""Translates between the settings in hardware.yaml, which are text, and a vendor's BIOS attributes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.site.diagnostics import suggest
from lifecycle.site.typos import correct_typo
from lifecycle.stages.hardware.bmc.aliases import (
    ALIASES,
    attributes_of,
    is_secret,
    profile_values,
    same_value,
    switched_on,
)
from lifecycle.stages.hardware.bmc.dependencies import Dependencies
from lifecycle.stages.hardware.bmc.registry import Rule
from lifecycle.stages.hardware.bmc.values import as_text


@dataclass(frozen=True)
class Bios:
    """The attributes of one BIOS, without any passwords."""

    current: dict[str, Any]
    pending: dict[str, Any] = field(default_factory=dict)
    """What the next boot will change."""
    rules: dict[str, Rule] = field(default_factory=dict, repr=False)
    dependencies: Dependencies = field(default=Dependencies({}, ()), repr=False, compare=False)

    @cached_property
    def after_reboot(self) -> dict[str, Any]:
        return self.current | self.pending


def translate(name: str, value: str, bios: Bios) -> dict[str, Any]:
    """Returns the attributes and typed values of a setting. It is the inverse of `read_setting`."""
    attributes = _attributes(name, bios.current)
    if name not in ALIASES:
        texts = {name: value}
    elif spelt_out := re.fullmatch(", ".join(f"{re.escape(attribute)}=(.*)" for attribute in attributes), value):
        texts = dict(zip(attributes, spelt_out.groups(), strict=True))
    else:
        texts = {attribute: _vendors_value(name, value, attribute) for attribute in attributes}
    return {
        attribute: _typed(attribute, text, bios.current[attribute], bios.rules.get(attribute, Rule()))
        for attribute, text in texts.items()
    }


def read_setting(name: str, attributes: Mapping[str, Any]) -> str:
    """Returns a setting's value as text. Raises TargetError if the BIOS does not have the setting.

    If an alias's attributes disagree, or have a value that it has no word for, that is `Name=Value, Name=Value`.
    """
    found = {attribute: attributes[attribute] for attribute in _attributes(name, attributes)}
    if name not in ALIASES:
        return as_text(found[name])
    words = {_our_value(name, attribute, value) for attribute, value in found.items()}
    word = words.pop() if len(words) == 1 else None
    return word or ", ".join(f"{attribute}={as_text(value)}" for attribute, value in found.items())


def _attributes(name: str, attributes: Mapping[str, Any]) -> list[str]:
    if is_secret(name):
        raise TargetError(f"{name} may hold a password, so it is never read or written")
    if name in ALIASES:
        if found := attributes_of(name, attributes):
            return found
        raise TargetError(f"this BIOS has no setting that {name} is known to stand for; use the vendor's name")
    if name not in attributes:
        close = correct_typo(name, [*attributes, *ALIASES])
        raise TargetError(f"the BIOS has no setting {name}" + (f"; did you mean {close}?" if close else ""))
    return [name]


def _vendors_value(alias: str, value: str, attribute: str) -> str:
    if alias != "power_profile" and switched_on(value) is not None:
        return value
    if value not in ALIASES[alias]:
        raise TargetError(f"{alias} cannot be {value!r}. {suggest(value, ALIASES[alias])}")
    if value not in (values := profile_values(attribute)):
        raise TargetError(f"this BIOS has no profile for {value}; set {attribute} to one of the vendor's")
    return values[value]


def _our_value(alias: str, attribute: str, value: Any) -> str | None:
    if alias == "power_profile":
        return next((ours for ours, theirs in profile_values(attribute).items() if theirs == value), None)
    is_on = switched_on(value)
    return None if is_on is None else "enabled" if is_on else "disabled"


def _typed(name: str, text: str, current: Any, rule: Rule) -> Any:
    if same_value(text, as_text(current)):
        return current
    if rule.is_read_only:
        raise TargetError(f"{name} is read-only")
    if isinstance(current, bool):
        if switched_on(text) is None:
            raise TargetError(f"{name} takes true or false, not {text!r}")
        return switched_on(text)
    if isinstance(current, int):
        return _number(name, text, rule)
    if choices := rule.choices(current):
        if (match := next((choice for choice in choices if same_value(choice, text)), None)) is None:
            raise TargetError(f"{name} cannot be {text!r}. {suggest(text, choices)}")
        return match
    if rule.longest and len(text) > rule.longest:
        raise TargetError(f"{name} takes at most {rule.longest} characters")
    return text if switched_on(text) is None else _spell_like_current(str(current), text)


def _number(name: str, text: str, rule: Rule) -> int:
    if not re.fullmatch(r"0|-?[1-9][0-9]{0,19}", text):
        raise TargetError(f"{name} takes a whole number, not {text!r}")
    if rule.lowest is not None and int(text) < rule.lowest:
        raise TargetError(f"{name} cannot be less than {rule.lowest}")
    if rule.highest is not None and int(text) > rule.highest:
        raise TargetError(f"{name} cannot be more than {rule.highest}")
    return int(text)


def _spell_like_current(current: str, text: str) -> str:
    """Spells on or off like the current value, which is the only guide without a registry."""
    if switched_on(current) is None:
        return text.capitalize() if text in ("enabled", "disabled") else text
    pairs = (("enabled", "disabled"), ("enable", "disable"), ("true", "false"))
    on, off = next(pair for pair in pairs if current.strip().lower() in pair)
    word = on if switched_on(text) else off
    return word.upper() if current.isupper() else word if current.islower() else word.capitalize()
