"""Reads secrets from a command or from Ansible Vault."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

import yaml

from lifecycle.host.programs import ProgramError, run_program
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.files import decode_text
from lifecycle.site.yaml_syntax import YamlError, compose

VAULT_HEADER = "$ANSIBLE_VAULT;"
COMMAND_SECONDS = 60
_CACHE_SECONDS = 300


class SecretCache:
    """Keeps secrets for a few minutes: a thousand BMCs may share one, and `serve` must still notice a new one."""

    def __init__(self) -> None:
        self._answers: dict[str, tuple[float, bytes | ProblemError]] = {}
        self._lock = threading.RLock()

    def get(self, reference: str, fetch: Callable[[], bytes]) -> bytes:
        """Returns the cached secret, or calls `fetch`. A ProblemError is cached and raised again."""
        with self._lock:
            fetched, answer = self._answers.get(reference, (None, b""))
            if fetched is None or time.monotonic() - fetched > _CACHE_SECONDS:
                try:
                    answer = fetch()
                except ProblemError as error:
                    answer = error
                self._answers[reference] = time.monotonic(), answer
        if isinstance(answer, ProblemError):
            raise answer
        return answer


def run_secret_command(argv: list[str], folder: Path, name: str) -> bytes:
    """Returns what a command prints. Errors and the log show only `name`, since its arguments may hold a token."""
    try:
        return run_program(argv, cwd=folder, timeout=COMMAND_SECONDS, new_session=True, log_as=name).stdout
    except ProgramError as error:
        advice = "Run it in the site's folder. It must print the secret, and ask nothing."
        raise ProblemError(str(error), advice) from None


def from_ansible_vault(raw: bytes, name: str, key: str, password: Callable[[], bytes]) -> bytes:
    """Returns the decrypted file, or the value at `key` if one is given. The file or the value must be encrypted."""
    try:
        text = decode_text(raw)
        is_encrypted = text.lstrip().startswith(VAULT_HEADER)
        if is_encrypted and not key:
            return _decrypted(text, name, password())
        node = compose(decode_text(_decrypted(text, name, password())) if is_encrypted else text)
    except (YamlError, UnicodeDecodeError):
        raise ProblemError(f"{name} is not YAML", "To use a whole encrypted file, leave out the #KEY.") from None
    for part in filter(None, key.split("/")):
        entries = {str(label.value): value for label, value in node.value} if isinstance(node, yaml.MappingNode) else {}
        if part not in entries:
            raise ProblemError(f"{name} has no key {part!r}", suggest(part, entries))
        node = entries[part]
    if not isinstance(node, yaml.ScalarNode) or not (is_encrypted or node.tag == "!vault"):
        raise ProblemError(f"{name} has no encrypted text there", f"Name one value, like ansible-vault:{name}#KEY.")
    return _decrypted(node.value, name, password()) if node.tag == "!vault" else str(node.value).encode()


def _decrypted(text: str, name: str, password: bytes) -> bytes:
    from ansible.errors import AnsibleError
    from ansible.parsing.vault import VaultLib, VaultSecret

    try:
        return bytes(VaultLib([("default", VaultSecret(password))]).decrypt(text.strip().encode()))
    except AnsibleError:
        advice = "Check `vault_password` under `ansible` in site.yaml, or ANSIBLE_VAULT_PASSWORD_FILE."
        raise ProblemError(f"the vault password does not open {name}, or it is damaged", advice) from None
