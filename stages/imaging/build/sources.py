"""Where an image's packages come from."""

import base64
import platform
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lifecycle.errors import LifecycleError
from lifecycle.host import apt
from lifecycle.stages.imaging.build.recipe import BuildInputs

KEYRINGS = Path("/usr/share/keyrings")


class Machine(NamedTuple):
    architecture: str
    efi: str


class Distribution(NamedTuple):
    origin: str
    mirror: str
    security_mirror: str | None
    """None where security updates are in the main archive."""
    components: tuple[str, ...]
    kernel: str


def this_machine() -> Machine:
    known = {"x86_64": Machine("amd64", "x64"), "aarch64": Machine("arm64", "aa64")}
    if platform.machine() not in known:
        raise LifecycleError(f"images can be built on x86_64 and aarch64, and this machine is {platform.machine()}")
    return known[platform.machine()]


def distribution(name: str) -> Distribution:
    architecture = this_machine().architecture
    if name == "debian":
        mirrors = ("http://deb.debian.org/debian", "http://security.debian.org/debian-security")
        return Distribution("Debian", *mirrors, ("main", "non-free-firmware"), f"linux-image-{architecture}")
    mirror = "http://archive.ubuntu.com/ubuntu" if architecture == "amd64" else "http://ports.ubuntu.com/ubuntu-ports"
    return Distribution("Ubuntu", mirror, None, ("main", "restricted", "universe"), "linux-image-generic")


def apt_sources(inputs: BuildInputs, *, with_repositories: bool) -> str:
    """Returns apt's sources in deb822 form. They include the keys, so they work in the build and on a node."""
    recipe = inputs.recipe
    known = distribution(recipe.distribution)
    components, key = recipe.components or known.components, inputs.keyring or _keyring(recipe.distribution)
    mirror = recipe.mirror or _hosts_mirror(known.origin, known.origin) or known.mirror
    suites = [recipe.release, f"{recipe.release}-updates"] if recipe.updates else [recipe.release]
    stanzas = [_stanza(mirror, suites, components, key)]
    if recipe.updates:
        usual = known.security_mirror and (_hosts_mirror("Debian", "Debian-Security") or known.security_mirror)
        stanzas.append(
            _stanza(recipe.security_mirror or usual or mirror, [f"{recipe.release}-security"], components, key)
        )
    for name, repository in recipe.repositories.items() if with_repositories else ():
        stanzas.append(_stanza(repository.url, [repository.suite], repository.components, inputs.repository_keys[name]))
    return "\n".join(stanzas)


def _hosts_mirror(origin: str, label: str) -> str | None:
    # It stays in the image, where a path on this machine is of no use and a login does not belong.
    return next((uri for uri in apt.mirrors(origin, label) if re.fullmatch(r"https?://[^@]+", uri)), None)


def _keyring(name: str) -> Path:
    keyring = KEYRINGS / f"{name}-archive-keyring.gpg"
    if not keyring.exists():
        raise LifecycleError(
            f"the keys of {name.title()}'s archive are not in {keyring}. "
            f"Install {name}-archive-keyring, or name a copy of that file with `keyring` in the recipe."
        )
    return keyring


def _stanza(url: str, suites: Sequence[str], components: Sequence[str], key: Path | bytes) -> str:
    lines = ["Types: deb", f"URIs: {url}", f"Suites: {' '.join(suites)}"]
    lines += [f"Components: {' '.join(components)}"] if components else []
    if isinstance(key, Path):
        lines.append(f"Signed-By: {key}")
    else:
        body = textwrap.wrap(base64.b64encode(key).decode(), 64)
        block = ("-----BEGIN PGP PUBLIC KEY BLOCK-----", ".", *body, "-----END PGP PUBLIC KEY BLOCK-----")
        lines += ["Signed-By:", *(f" {line}" for line in block)]
    return "".join(f"{line}\n" for line in lines)
