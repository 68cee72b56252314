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

from lifecycle.host.files import write_durably
from lifecycle.state import tables
from lifecycle.state.database import Database, StateError

_NONCE_BYTES = 12


class Cipher:
    """What is sealed under one name cannot be passed off as another."""

    def __init__(self, master: bytes) -> None:
        self._aes = AESGCM(_derive(master, "blob encryption"))

    def seal(self, name: str, data: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, zlib.compress(data, 1), name.encode())

    def unseal(self, name: str, sealed: bytes) -> bytes:
        try:
            return zlib.decompress(self._aes.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode()))
        except (InvalidTag, ValueError):
            raise StateError(f"the stored record {name[:12]} is missing or damaged; restore the state") from None


class Vault:
    def __init__(self, database: Database, key_file: Path, passphrase: bytes | None) -> None:
        """Without a passphrase, the key is in `key_file`, which is generated along with a new state."""
        self._database = database
        self._unsaved: dict[str, bytes] = {}
        self._names: dict[int, tuple[object, str]] = {}
        self._loaded: dict[str, Any] = {}
        self._master = _master_key(database, key_file, passphrase)
        self.cipher = Cipher(self._master)
        self._naming_key = self.derive("blob names")

    def derive(self, label: str) -> bytes:
        return _derive(self._master, label)

    def name_of(self, value: Any) -> str:
        """Keyed, so that a name cannot be used to guess a short secret."""
        return hmac.digest(self._naming_key, _encode(value), "sha256").hex()

    def put(self, value: Any) -> str:
        """Returns the name to `get` the value by. It is stored by the next `flush`."""
        name = self.name_of(value)
        if name not in self._unsaved:
            self._unsaved[name] = self.cipher.seal(name, _encode(value))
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
        def fetch() -> bytes | None:
            with self._database.transaction() as connection:
                return connection.execute(sa.select(tables.blobs.c.sealed).filter_by(id=name)).scalar()

        if name not in self._loaded:
            sealed = self._database.patiently(fetch) or self._unsaved.get(name, b"")
            self._loaded[name] = json.loads(self.cipher.unseal(name, sealed))
        return self._loaded[name]


def generated_key(key_file: Path) -> bytes:
    if not key_file.exists():
        write_durably(key_file, secrets.token_hex(32).encode() + b"\n")
    return key_file.read_bytes().strip()


def unlock(check: sa.RowMapping, passphrase: bytes) -> bytes | None:
    """The master key, from the row of `key_check`."""
    master = _stretch(passphrase, check["salt"])
    if check["wrapped"]:
        try:
            master = Cipher(master).unseal("master key", check["wrapped"])
        except StateError:
            return None
    return master if hmac.compare_digest(check["proof"], _proof(master)) else None


def wrapped_under(passphrase: bytes, master: bytes) -> dict[str, Any]:
    """The row by which another passphrase unlocks the same master key, so that derived secrets stay as they are."""
    salt = os.urandom(16)
    wrapped = Cipher(_stretch(passphrase, salt)).seal("master key", master)
    return {"salt": salt, "proof": _proof(master), "wrapped": wrapped}


def _master_key(database: Database, key_file: Path, passphrase: bytes | None) -> bytes:
    query = sa.select(tables.key_check)
    with database.transaction() as connection:
        check = connection.execute(query).mappings().first()
    if check is None:
        with database.transaction(writing=True) as connection:
            if (check := connection.execute(query).mappings().first()) is None:
                salt = os.urandom(16)
                new = _stretch(passphrase or generated_key(key_file), salt)
                connection.execute(tables.key_check.insert().values(id=1, salt=salt, proof=_proof(new)))
                return new
    if passphrase is None and not key_file.exists():
        raise StateError(f"the state's key is missing: restore {key_file}, or set `key` under `state`")
    if master := unlock(check, passphrase or generated_key(key_file)):
        return master
    raise StateError("the state was encrypted with another key; check `key` under `state` in site.yaml")


def _stretch(passphrase: bytes, salt: bytes) -> bytes:
    return Scrypt(salt, length=32, n=2**14, r=8, p=1).derive(passphrase)


def _derive(master: bytes, label: str) -> bytes:
    return hmac.digest(master, label.encode(), "sha256")


def _proof(master: bytes) -> str:
    return _derive(master, "key check").hex()


def _encode(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
