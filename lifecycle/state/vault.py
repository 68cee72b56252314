"""Stores JSON values encrypted under the site's key, each under a name that is a digest of its content."""

import hmac
import json
import os
import secrets
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from lifecycle.host.files import write_durably
from lifecycle.state import tables
from lifecycle.state.database import Database, StateError
from lifecycle.state.rows import LONG_TEXT

_NONCE_BYTES = 12
_NAMES_IN_QUERY = 500
# Begins the salt of a key that was generated here. Nobody can guess 256 random bits, so they need no slow stretching.
_GENERATED = b"generated key:"


class Cipher:
    """Compresses and encrypts data. The name is authenticated too, so one record cannot be swapped for another."""

    def __init__(self, master: bytes) -> None:
        self._aes = AESGCM(_derive(master, "blob encryption"))

    def seal(self, name: str, data: bytes) -> bytes:
        """Returns `data` compressed and encrypted."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, zlib.compress(data, 1), name.encode())

    def unseal(self, name: str, sealed: bytes) -> bytes:
        """Returns the data that was sealed under `name`. Raises StateError if it is damaged."""
        try:
            return zlib.decompress(self._aes.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], name.encode()))
        except (InvalidTag, ValueError):
            raise StateError(f"the stored record {name[:12]} is missing or damaged; restore the state") from None


class Vault:
    """The encrypted values of one state."""

    def __init__(self, database: Database, key_file: Path, passphrase: bytes | None) -> None:
        """Unlocks the state with `passphrase`, or else with `key_file`, which is generated for a new state."""
        self._database = database
        self._unsaved: dict[str, bytes] = {}
        self._names: dict[int, tuple[object, str]] = {}
        self._large_names: dict[Hashable, str] = {}
        self._large_unsaved: dict[str, Callable[[], Any]] = {}
        self._loaded: dict[str, Any] = {}
        self._long_texts: dict[str, str] = {}
        self._master = _master_key(database, key_file, passphrase)
        self.cipher = Cipher(self._master)
        self._naming_key = self.derive("blob names")

    def derive(self, label: str) -> bytes:
        """Returns a secret that depends only on the site's master key and `label`."""
        return _derive(self._master, label)

    def name_of(self, value: Any) -> str:
        """Returns a digest of `value`. It is keyed, so it cannot be used to guess a short secret."""
        return hmac.digest(self._naming_key, _encode(value), "sha256").hex()

    def put(self, value: Any) -> str:
        """Returns the name by which to `get` the value. The next `flush` stores it.

        Store the name whole and unencrypted, in a row or in another value. That is what keeps the value from pruning.
        """
        name = self.name_of(value)
        if name not in self._unsaved:
            self._unsaved[name] = self.cipher.seal(name, _encode(value))
        return name

    def put_once(self, owner: object, value: Callable[[], Any]) -> str:
        """Does `put(value())` once for each `owner`, an immutable object that thousands of nodes may share."""
        if id(owner) not in self._names:
            self._names[id(owner)] = owner, self.put(value())
        return self._names[id(owner)][1]

    def name_of_large(self, key: Hashable, value: Callable[[], Any]) -> str:
        """Does `name_of(value())` once for each `key`, which must determine the value."""
        if key not in self._large_names:
            self._large_names[key] = self.name_of(value())
        return self._large_names[key]

    def put_large(self, key: Hashable, value: Callable[[], Any]) -> str:
        """Does `put(value())`, but encrypts the value only if `flush` finds that it is not stored yet."""
        self._large_unsaved[name := self.name_of_large(key, value)] = value
        return name

    def flush(self, connection: sa.Connection) -> None:
        """Writes the new values in the caller's transaction. Call `mark_saved` once that is committed."""
        stored = {row.id for row in _blobs(connection, [*self._unsaved, *self._large_unsaved], tables.blobs.c.id)}
        if new := [{"id": name, "sealed": sealed} for name, sealed in self._unsaved.items() if name not in stored]:
            connection.execute(tables.blobs.insert(), new)
        # One by one, so that a single encrypted copy is in memory.
        for name in self._large_unsaved.keys() - stored - self._unsaved.keys():
            sealed = self.cipher.seal(name, _encode(self._large_unsaved[name]()))
            connection.execute(tables.blobs.insert(), {"id": name, "sealed": sealed})

    def mark_saved(self) -> None:
        """Forgets the values that `flush` wrote. Until then, each `flush` writes them again."""
        self._unsaved.clear()
        self._names.clear()
        self._large_unsaved.clear()

    def get(self, name: str) -> Any:
        """Returns the value with that name. Raises StateError if it is missing or damaged."""
        if name not in self._loaded:
            self.load([name])
        return self._loaded[name]

    def load(self, names: Iterable[str]) -> None:
        """Reads these values in one transaction, so that `get` needs none. Raises StateError as `get` does."""
        missing = [name for name in dict.fromkeys(names) if name not in self._loaded]

        def fetch() -> None:
            with self._database.transaction() as connection:
                for row in _blobs(connection, missing, *tables.blobs.c):
                    self._loaded[row.id] = self._decode(self.cipher.unseal(row.id, row.sealed))

        if missing:
            self._database.with_retries(fetch)
        for name in (name for name in missing if name not in self._loaded):
            if large := self._large_unsaved.get(name):
                self._loaded[name] = self._decode(_encode(large()))
            else:
                self._loaded[name] = self._decode(self.cipher.unseal(name, self._unsaved.get(name, b"")))

    def shared(self, text: str) -> str:
        """Returns the one copy of a long text that the values that are loaded from now on will have."""
        return self._long_texts.setdefault(text, text)

    def _decode(self, data: bytes) -> Any:
        """Returns the value. It shares its long texts with those loaded before, such as one file under two owners."""

        def with_shared(mapping: dict[str, Any]) -> dict[str, Any]:
            for key, item in mapping.items():
                if isinstance(item, str) and len(item) >= LONG_TEXT:
                    mapping[key] = self.shared(item)
            return mapping

        return json.loads(data, object_hook=with_shared if len(data) > LONG_TEXT else None)


def _blobs(connection: sa.Connection, names: Sequence[str], *columns: sa.Column[Any]) -> Iterator["sa.Row[Any]"]:
    for start in range(0, len(names), _NAMES_IN_QUERY):
        chosen = tables.blobs.c.id.in_(names[start : start + _NAMES_IN_QUERY])
        yield from connection.execute(sa.select(*columns).where(chosen))


def generated_key(key_file: Path) -> bytes:
    """Returns the key in `key_file`, and generates the file if it is missing."""
    if not key_file.exists():
        write_durably(key_file, secrets.token_hex(32).encode() + b"\n")
    return key_file.read_bytes().strip()


def unlock(check: sa.RowMapping, passphrase: bytes) -> bytes | None:
    """Returns the master key from the row of `key_check`, or None if the passphrase is wrong."""
    master = _stretch(passphrase, check["salt"])
    if check["wrapped"]:
        try:
            master = Cipher(master).unseal("master key", check["wrapped"])
        except StateError:
            return None
    return master if hmac.compare_digest(check["proof"], _proof(master)) else None


def wrapped_under(passphrase: bytes, master: bytes) -> dict[str, Any]:
    """Returns a row of `key_check` by which a new passphrase unlocks the same master key, and so the same secrets."""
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
                salt = (b"" if passphrase or key_file.exists() else _GENERATED) + os.urandom(16)
                new = _stretch(passphrase or generated_key(key_file), salt)
                connection.execute(tables.key_check.insert().values(id=1, salt=salt, proof=_proof(new)))
                return new
    if passphrase is None and not key_file.exists():
        raise StateError(f"the state's key is missing: restore {key_file}, or set `key` under `state`")
    if master := unlock(check, passphrase or generated_key(key_file)):
        return master
    raise StateError("the state was encrypted with another key; check `key` under `state` in site.yaml")


def _stretch(passphrase: bytes, salt: bytes) -> bytes:
    if salt.startswith(_GENERATED):
        return hmac.digest(salt, passphrase, "sha256")
    return Scrypt(salt, length=32, n=2**14, r=8, p=1).derive(passphrase)


def _derive(master: bytes, label: str) -> bytes:
    return hmac.digest(master, label.encode(), "sha256")


def _proof(master: bytes) -> str:
    return _derive(master, "key check").hex()


def _encode(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
