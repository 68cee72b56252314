"""Resolves references to files and secrets, and masks the secrets in messages."""

import os
from pathlib import Path
from typing import Any

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import is_reference
from lifecycle.site.files import Stamp, read_at_most, stamp_of
from lifecycle.site.secret_parts import holds_any, lines_of, values_of
from lifecycle.site.secret_sources import SecretCache, from_ansible_vault, run_secret_command

MAX_MANAGED_FILE_BYTES = 8 * 2**20


class References:
    """Reads what a site refers to. Its methods raise ProblemError if that is missing or empty."""

    def __init__(self, root: Path, *, offline: bool = False, vault_password: str | None = None) -> None:
        """If `offline` is set, secrets are placeholders, so that a site can be validated without them."""
        self.root = root
        self.offline = offline
        self.files_read: dict[Path, Stamp] = {}
        """The stamp of each file from just before it was read, also if reading failed."""
        self._vault_password = vault_password
        self._cache = SecretCache()
        self._secrets: set[str] = set()
        self._files: dict[str, bytes] = {}

    def path(self, name: str) -> Path:
        """Returns the path of a file that is named relative to the site."""
        return self.root / os.path.expanduser(name)

    def read_file(self, name: str) -> bytes:
        """Returns a file's content. It is read only once, so that every node gets the same."""
        if name not in self._files:
            self._files[name] = self._read(name)
        return self._files[name]

    def files_under(self, name: str) -> list[str]:
        """Returns the names of all files below a folder, and adds them and their folders to `files_read`."""
        top = self.path(name)
        found = sorted(top.rglob("*"))
        for path in (top, *found):
            self.files_read.setdefault(path, stamp_of(path))
        return [os.path.join(name, path.relative_to(top)) for path in found if not path.is_dir()]

    def _read(self, name: str) -> bytes:
        path = self.path(name)
        self.files_read.setdefault(path, stamp_of(path))
        try:
            content = read_at_most(path, MAX_MANAGED_FILE_BYTES + 1)
        except OSError as error:
            raise ProblemError(
                f"cannot read {name}: {error.strerror}", f"Paths are relative to the site, so it should be {path}."
            ) from None
        if len(content) > MAX_MANAGED_FILE_BYTES:
            raise ProblemError(f"{name} is over {MAX_MANAGED_FILE_BYTES >> 20} MiB", "Ship it in a package or image.")
        return content

    def data(self, reference: str) -> bytes:
        """Returns a secret, byte for byte."""
        value = self._resolve(reference)
        self._secrets.update(lines_of(value.decode(errors="replace")))
        return value

    def text(self, reference: str) -> str:
        """Returns a secret as text, without the line break that editors add to a file."""
        return self.data(reference).decode(errors="replace").rstrip("\r\n")

    def public(self, value: str) -> str:
        """Returns a value that is not secret, and that may be written directly or as a reference."""
        return self._resolve(value).decode(errors="replace").strip() if is_reference(value) else value

    def add_secret(self, text: str) -> None:
        """Masks `text` from here on. If it is YAML or JSON, each of its values is also masked on its own."""
        self._secrets.update(lines_of(text), values_of(text))

    def holds_secret(self, value: Any) -> bool:
        """Returns whether a JSON value holds a secret that `redact` would mask."""
        return holds_any(value, self._secrets.copy())

    def redact(self, message: str) -> str:
        """Returns `message` with every secret that has been resolved so far masked."""
        for secret in sorted(self._secrets.copy(), key=len, reverse=True):
            message = message.replace(secret, "(secret)")
        return message

    def _resolve(self, reference: str) -> bytes:
        if self.offline:
            return f"<{reference}>".encode()
        scheme, _, name = reference.partition(":")
        if scheme == "env":
            value, why_empty = os.environb.get(name.encode()), f"the variable {name} is not set, or empty"
        elif scheme == "file":
            value, why_empty = self._read(name), f"the file {name} is empty"
        elif scheme == "cmd":
            program = f"the command {name.split()[0].partition('=')[0]}"
            value = self._cache.get(reference, lambda: run_secret_command(["sh", "-c", name], self.root, program))
            why_empty = f"{program} printed nothing"
        else:
            file, _, key = name.partition("#")
            value = self._cache.get(
                reference, lambda: from_ansible_vault(self._read(file), file, key, self.vault_password)
            )
            why_empty = f"{name} is empty"
        if not value:
            raise ProblemError(why_empty, "Provide the value, or change the reference.")
        return value

    def vault_password(self) -> bytes:
        """Returns the password of Ansible Vault."""
        if self._vault_password:
            return self.data(self._vault_password).strip()
        if not (name := os.environ.get("ANSIBLE_VAULT_PASSWORD_FILE")):
            advice = "Set ANSIBLE_VAULT_PASSWORD_FILE, or `vault_password` under `ansible` in site.yaml."
            raise ProblemError("there is no password for Ansible Vault", advice)
        path = os.path.abspath(os.path.expanduser(name))
        # As in Ansible, an executable file is a program that prints the password.
        return (run_secret_command([path], self.root, name) if os.access(path, os.X_OK) else self._read(path)).strip()
