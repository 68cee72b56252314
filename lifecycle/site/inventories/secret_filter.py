"""Which of another tool's variables are written out. Any text can be a secret, so it stays unless asked for."""

import fnmatch
import ipaddress
import re
from collections.abc import Callable, Sequence
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.site.inventories.ansible_hosts import DESCRIBING_VARIABLES
from lifecycle.site.inventories.found import Variables
from lifecycle.site.inventories.variables import Unsafe, Vaulted, is_encrypted

_SECRET_NAME = re.compile(
    r"(?i)passw(or)?d|passphrase|secret|token|credential|community|(^|_)(pass|pwd?|psk|pin)(_|$)|key$"
)
_ABOUT_A_SECRET = re.compile(
    r"(?i)(public|pub|authorized|host|gpg)_?key$|_(file|path|dir|name|url|ttl|length|auth\w*)$"
)
_SECRET_TEXT = re.compile(r"PRIVATE KEY-----|://[^/\s:@]*:[^/\s@{][^/\s@]*@")
_REFERENCE = r"""\{\{\s*([A-Za-z_][\w.]*|lookup\(\s*['"][\w.]*env['"]\s*,\s*['"]\w+['"]\s*\))\s*\}\}"""
_SMALL_NUMBERS = re.compile(r"-?\d{1,3}(\.\d{1,3}){0,3}")
_YES_OR_NO = ("true", "false", "yes", "no", "on", "off")
_ANSIBLE_SETTING = re.compile(
    r"ansible_(\w+_)?(timeout|port|retries|interpreter|exe|executable|tmp|dir|transport|scheme|transfer_method|"
    r"ssh_type|cert_validation|become_flags|group_priority)"
)
_SETTING_VALUE = re.compile(r"[\w./~$+-]+( -[A-Za-z]| --[a-z-]+)*")
"""A word or a path, and options that take no value."""
_LEFT_OUT = "{{ undef(hint='left out, as it may be a secret; see --keep-var "


def is_left_out(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_LEFT_OUT)


class Screen:
    def __init__(self, keep: Sequence[str], variable_for: Callable[[str, str], str]) -> None:
        """`keep` has patterns of names. `variable_for` names an environment variable, from a stem and a secret."""
        self._keep, self._variable_for, self._seen = keep, variable_for, set[str]()
        self.from_environment: dict[str, None] = {}

    def screened(self, variables: Variables) -> Variables:
        """With a lookup for each known secret, and a template that fails in place of all else that may be one."""
        self._seen.update(map(str, variables))
        return {name: self._screened(str(name), value) for name, value in variables.items()}

    def refuse_unused_patterns(self) -> None:
        for pattern in (each for each in self._keep if each != "*" and not fnmatch.filter(self._seen, each)):
            raise LifecycleError(f"--keep-var: {pattern!r} matches no variable")

    def _screened(self, name: str, value: Any) -> Any:
        # Also where it is left out, so that a secret's variable has the same name whatever is kept.
        used: dict[str, None] = {}
        scrubbed = self._scrubbed(value, name, _names_a_secret(name), used)
        is_lookup = bool(used) and isinstance(scrubbed, str)
        is_kept = any(fnmatch.fnmatchcase(name, each) for each in self._keep)
        if is_lookup or is_kept or _is_harmless(value) or _is_known_setting(name, value):
            self.from_environment |= used
            return scrubbed
        # Were it only dropped, a playbook would go on with a group's value or a role's default.
        return _LEFT_OUT + re.sub(r"\W", "?", name) + "') }}"

    def _scrubbed(self, value: Any, key: str, is_secret: bool, used: dict[str, None]) -> Any:
        if isinstance(value, dict):
            return {
                name: self._scrubbed(each, str(name), is_secret or _names_a_secret(name), used)
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self._scrubbed(each, key, is_secret, used) for each in value]
        if value in (None, "") or _is_boolean(value) or (isinstance(value, Vaulted) and is_encrypted(value)):
            return value
        is_template = isinstance(value, str) and "{{" in value and not isinstance(value, Unsafe)
        if (is_template or not is_secret) and not _SECRET_TEXT.search(str(value)):
            return value
        variable = self._variable_for(re.sub(r"\W+|^(?=\d)", "_", key.upper(), flags=re.ASCII), str(value))
        used[variable] = None
        return f"{{{{ lookup('ansible.builtin.env', '{variable}') }}}}"


def _names_a_secret(key: Any) -> bool:
    return key != "key" and bool(_SECRET_NAME.search(str(key))) and not _ABOUT_A_SECRET.search(str(key))


def _is_boolean(value: Any) -> bool:
    """An INI file gives one as text."""
    return isinstance(value, bool) or (isinstance(value, str) and value.lower() in _YES_OR_NO)


def _is_known_setting(name: str, value: Any) -> bool:
    if _ANSIBLE_SETTING.fullmatch(name):
        return isinstance(value, str | int) and bool(_SETTING_VALUE.fullmatch(str(value)))
    return name in DESCRIBING_VARIABLES and _is_word(value)


def _is_harmless(value: Any) -> bool:
    """By its form alone. A longer number may be a PIN, and a mapping's key an SNMP community."""
    if isinstance(value, list):
        return all(map(_is_harmless, value))
    if isinstance(value, Vaulted):
        return is_encrypted(value)
    if value in (None, "", {}) or _is_boolean(value):
        return True
    if not isinstance(value, str | int | float):
        return False
    return bool(_SMALL_NUMBERS.fullmatch(text := str(value)) or re.fullmatch(_REFERENCE, text)) or _is_address(text)


def _is_address(text: str) -> bool:
    try:
        return bool(ipaddress.ip_interface(text)) and "%" not in text
    except ValueError:
        return False


def _is_word(value: Any) -> bool:
    """Also a name, or a URL with no login, path or query."""
    if isinstance(value, list):
        return all(map(_is_word, value))
    pattern = r"(https?://)?[\w .+-]*(:\d+)?/?"
    is_text = isinstance(value, str) and not isinstance(value, Vaulted)
    return is_text and bool(re.fullmatch(pattern, re.sub(_REFERENCE, "", value)))
