"""Reads a recipe and the files that it names, so that every error in them shows before the build starts."""

import base64
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import asyncssh

from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import ProblemError, SiteError
from lifecycle.site.files import read_at_most
from lifecycle.site.references import References
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source, read_source
from lifecycle.stages.imaging.build import signing
from lifecycle.stages.imaging.build.model import Recipe

IDENTITY = "/etc/lifecycle/image.json"
_ARMOURED = re.compile(rb"-----BEGIN PGP PUBLIC KEY BLOCK-----\n(?:.+: .*\n)*\n([A-Za-z\d+/\n]+={0,2})\n")
# The first byte of a public key's packet, in the old and the new format.
_PUBLIC_KEY_TAGS = (0x98, 0x99, 0x9A, 0xC6)


@dataclass
class BuildInputs:
    """A recipe, with the keys and files that it names."""

    recipe: Recipe
    source: Source
    keyring: bytes | None = None
    repository_keys: dict[str, bytes] = field(default_factory=dict)
    files: dict[str, Path | bytes] = field(default_factory=dict)
    authorized_keys: str | None = None
    signing_key: Path | None = None


def read_recipe(path: Path) -> BuildInputs:
    """Returns a recipe with its inputs. Raises SiteError. Paths in the recipe are relative to its folder."""
    source = read_source(path, str(path))
    recipe = validate_source(source, Recipe)
    if recipe is None:
        raise SiteError(source.diagnostics)
    found, references = BuildInputs(recipe, source), References(path.absolute().parent)

    @contextlib.contextmanager
    def reporting_at(*keys: str) -> Iterator[None]:
        try:
            yield
        except ProblemError as error:
            source.report(keys, error.cause, error.suggestion)

    if recipe.keyring:
        with reporting_at("keyring"):
            found.keyring = _openpgp_keys(references, recipe.keyring)
    for name, repository in recipe.repositories.items():
        with reporting_at("repositories", name, "key"):
            found.repository_keys[name] = _openpgp_keys(references, repository.key)
    for target, file in recipe.files.items():
        with reporting_at("files", target):
            if target in (IDENTITY, "/etc/machine-id") or target.startswith("/etc/ssh/ssh_host_"):
                raise ProblemError(f"each node gets its own {target} when it is imaged", "Remove it.")
            found.files[target] = _readable(references, file.source) if file.source else (file.content or "").encode()
    if recipe.login.authorized_key:
        with reporting_at("login", "authorized_key"):
            found.authorized_keys = _ssh_keys(references, recipe.login.authorized_key)
    if recipe.signing_key:
        with reporting_at("signing_key"):
            found.signing_key = _usable_key(_readable(references, recipe.signing_key))
    if source.diagnostics:
        raise SiteError(source.diagnostics)
    return found


def _readable(references: References, name: str) -> Path:
    path = references.path(name)
    try:
        read_at_most(path, 1)
    except OSError as error:
        raise _unreadable(name, path, error) from None
    return path


def _unreadable(name: str, path: Path, error: OSError) -> ProblemError:
    remedy = f"Paths are relative to the recipe, so it should be {path}."
    return ProblemError(f"cannot read {name}: {error.strerror}", remedy)


def _openpgp_keys(references: References, name: str) -> bytes:
    _readable(references, name)
    content = references.read_file(name)
    with contextlib.suppress(ValueError):
        content = b"".join(map(base64.b64decode, _ARMOURED.findall(content.replace(b"\r\n", b"\n")))) or content
    if not content or content[0] not in _PUBLIC_KEY_TAGS:
        raise ProblemError(f"{name} is not an OpenPGP public key", "Give the key that signs the repository.")
    return content


def _ssh_keys(references: References, value: str) -> str:
    """Returns the lines for authorized_keys. `value` is a key, or the name of a file of keys."""
    is_inline = value.startswith(("ssh-", "ecdsa-", "sk-")) and " " in value
    if not is_inline:
        _readable(references, value)
    text = value if is_inline else references.read_file(value).decode("utf-8-sig", errors="replace")
    keys = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    try:
        for key in keys or [""]:
            asyncssh.import_authorized_keys(key)
    except ValueError:
        cause = f"{'this' if is_inline else value} is not an SSH public key"
        raise ProblemError(cause, "Give the .pub file of the site's key.") from None
    return "".join(f"{key}\n" for key in keys)


def _usable_key(key: Path) -> Path:
    try:
        signing.check(key)
    except LifecycleError as error:
        remedy = "Give a private key, or load it into ssh-agent and name its .pub file."
        raise ProblemError(f"cannot sign with {key.name}: {str(error).splitlines()[-1].strip()}", remedy) from None
    return key
