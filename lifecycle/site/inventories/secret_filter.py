"""Keeps secrets out of imported and exported variables. Any text may be one, so it is left out unless asked for."""

import fnmatch
import ipaddress
import re
from collections.abc import Sequence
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
"""Matches a word or a path, followed by options that take no value."""
_LEFT_OUT = "{{ undef(hint='left out, as it may be a secret; see --keep-var "


def is_left_out(value: Any) -> bool:
    """Returns whether `value` is the placeholder for a variable that was left out."""
    return isinstance(value, str) and value.startswith(_LEFT_OUT)


class SecretVariables:
    """Names the environment variables that take the place of secrets."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, str]] = {}

    def name_for(self, stem: str, secret: str) -> str:
        """Returns `stem`, numbered from the second secret on. Equal secrets get the same name."""
        names = self._names.setdefault(stem, {})
        return names.setdefault(secret, f"{stem}_{len(names) + 1}" if names else stem)


class SecretFilter:
    """Replaces the variables that are, or may be, secrets."""

    def __init__(self, keep: Sequence[str], secret_variables: SecretVariables) -> None:
        """`keep` has the patterns of --keep-var."""
        self._keep, self._secret_variables, self._seen = keep, secret_variables, set[str]()
        self.from_environment: dict[str, None] = {}

    def apply(self, variables: Variables) -> Variables:
        """Returns the variables with an environment lookup for each known secret.

        Any other value that may be a secret becomes a template that fails when a playbook uses it.
        """
        self._seen.update(map(str, variables))
        return {name: self._filter_variable(str(name), value) for name, value in variables.items()}

    def refuse_unused_patterns(self) -> None:
        """Raises LifecycleError for a pattern that has matched no variable."""
        for pattern in self._keep:
            if pattern != "*" and not fnmatch.filter(self._seen, pattern):
                raise LifecycleError(f"--keep-var: {pattern!r} matches no variable")

    def _filter_variable(self, name: str, value: Any) -> Any:
        # Every value is scrubbed, so that the names of environment variables do not depend on --keep-var.
        used: dict[str, None] = {}
        scrubbed = self._scrubbed(value, name, _names_a_secret(name), used)
        is_lookup = bool(used) and isinstance(scrubbed, str)
        is_kept = any(fnmatch.fnmatchcase(name, pattern) for pattern in self._keep)
        if is_lookup or is_kept or _is_harmless(value) or _is_known_setting(name, value):
            self.from_environment |= used
            return scrubbed
        # If it were just dropped, a playbook would silently use a group's value or a role's default.
        return _LEFT_OUT + re.sub(r"\W", "?", name) + "') }}"

    def _scrubbed(self, value: Any, key: str, is_secret: bool, used: dict[str, None]) -> Any:
        """Returns `value` with a lookup in place of each secret, and adds the environment variables to `used`."""
        if isinstance(value, dict):
            return {
                name: self._scrubbed(item, str(name), is_secret or _names_a_secret(name), used)
                for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._scrubbed(item, key, is_secret, used) for item in value]
        if value in (None, "") or _is_boolean(value) or (isinstance(value, Vaulted) and is_encrypted(value)):
            return value
        is_template = isinstance(value, str) and "{{" in value and not isinstance(value, Unsafe)
        if (is_template or not is_secret) and not _SECRET_TEXT.search(str(value)):
            return value
        variable = self._secret_variables.name_for(re.sub(r"\W+|^(?=\d)", "_", key.upper(), flags=re.ASCII), str(value))
        used[variable] = None
        return f"{{{{ lookup('ansible.builtin.env', '{variable}') }}}}"


def _names_a_secret(key: Any) -> bool:
    return key != "key" and bool(_SECRET_NAME.search(str(key))) and not _ABOUT_A_SECRET.search(str(key))


def _is_boolean(value: Any) -> bool:
    """Returns whether `value` is a boolean. An INI file has those as text."""
    return isinstance(value, bool) or (isinstance(value, str) and value.lower() in _YES_OR_NO)


def _is_known_setting(name: str, value: Any) -> bool:
    if _ANSIBLE_SETTING.fullmatch(name):
        return isinstance(value, str | int) and bool(_SETTING_VALUE.fullmatch(str(value)))
    return name in DESCRIBING_VARIABLES and _is_word(value)


def _is_harmless(value: Any) -> bool:
    """Returns whether the form of a value rules out a secret. A long number may be a PIN, and a key a community."""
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
    """Returns whether `value` is a word, a name, or a URL with no login, path or query."""
    if isinstance(value, list):
        return all(map(_is_word, value))
    pattern = r"(https?://)?[\w .+-]*(:\d+)?/?"
    is_text = isinstance(value, str) and not isinstance(value, Vaulted)
    return is_text and bool(re.fullmatch(pattern, re.sub(_REFERENCE, "", value)))
