"""Encrypted, content-addressed storage under the site's key."""

import hmac
import json
import os
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from lifecycle.paths import write_durably
from lifecycle.state import tables
from lifecycle.state.database import Database, StateError
from lifecycle.state.lock import exclusively

_NONCE_BYTES = 12


class Vault:
    def __init__(self, database: Database, key_file: Path, passphrase: bytes | None) -> None:
        """Without a passphrase, the key is in `key_file`, which is generated along with a new state."""
        self._database = database
        self._unsaved: dict[str, bytes] = {}
        self._names: dict[int, tuple[object, str]] = {}
        self._loaded: dict[str, Any] = {}
        with exclusively(key_file.with_name("setup.lock")), database.transaction() as connection:
            check = connection.execute(sa.select(tables.key_check)).first()
            if passphrase is None and not key_file.exists():
                if check:
                    raise StateError(f"the state's key is missing: restore {key_file}, or set `key` under `state`")
                write_durably(key_file, secrets.token_hex(32).encode() + b"\n")
            salt = check.salt if check else os.urandom(16)
            self._master = Scrypt(salt, length=32, n=2**14, r=8, p=1).derive(
                passphrase or key_file.read_bytes().strip()
            )
            proof = self.derive("key check").hex()
            if check is None:
                connection.execute(tables.key_check.insert().values(id=1, salt=salt, proof=proof))
            elif not hmac.compare_digest(check.proof, proof):
                raise StateError("the state was encrypted with another key; check `key` under `state` in site.yaml")
        self._cipher = AESGCM(self.derive("blob encryption"))
        self._naming_key = self.derive("blob names")

    def derive(self, label: str) -> bytes:
        return hmac.digest(self._master, label.encode(), "sha256")

    def name_of(self, value: Any) -> str:
        """Keyed, so that a name cannot be used to guess a short secret."""
        return hmac.digest(self._naming_key, _encode(value), "sha256").hex()

    def put(self, value: Any) -> str:
        """Returns the name to `get` the value by. It is stored by the next `flush`."""
        name = self.name_of(value)
        if name not in self._unsaved:
            nonce = os.urandom(_NONCE_BYTES)
            self._unsaved[name] = nonce + self._cipher.encrypt(nonce, zlib.compress(_encode(value), 1), name.encode())
        return name

    def put_once(self, owner: object, value: Callable[[], Any]) -> str:
        """For the value of an object that never changes and that thousands of nodes share."""
        if id(owner) not in self._names:
            self._names[id(owner)] = owner, self.put(value())
        return self._names[id(owner)][1]

    def flush(self, connection: sa.Connection) -> None:
        for name, sealed in self._unsaved.items():
            if not connection.scalar(sa.select(tables.blobs.c.id).where(tables.blobs.c.id == name)):
                connection.execute(tables.blobs.insert().values(id=name, sealed=sealed))

    def flushed(self) -> None:
        """To be called once the flush is committed. After a failed one, the values are still owed."""
        self._unsaved.clear()
        self._names.clear()

    def get(self, name: str) -> Any:
        if name not in self._loaded:
            with self._database.transaction() as connection:
                sealed = connection.scalar(sa.select(tables.blobs.c.sealed).where(tables.blobs.c.id == name))
            try:
                sealed = sealed or self._unsaved[name]
                packed = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode())
            except (KeyError, InvalidTag, ValueError):
                raise StateError(f"the stored record {name[:12]} is missing or damaged; restore the state") from None
            self._loaded[name] = json.loads(zlib.decompress(packed))
        return self._loaded[name]


def _encode(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
