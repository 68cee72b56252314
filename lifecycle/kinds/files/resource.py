"""Builds the resource for a file. Stages and other kinds use it too."""

import base64
import functools
import hashlib
from collections.abc import Sequence

from lifecycle.kinds.files.well_known import with_implied_triggers
from lifecycle.node.files.read import LARGEST_FILE
from lifecycle.sdk.document import Disruption, Resource
from lifecycle.site.diagnostics import ProblemError
from lifecycle.units import KIB, MIB

_LARGE = 64 * KIB
_NOTHING: frozenset[str] = frozenset()
_CONTENT = frozenset({"content"})


def file_resource(
    path: str,
    content: bytes | None = None,
    *,
    link: str | None = None,
    absent: bool = False,
    mode: str | None = None,
    owner: str | None = None,
    group: str | None = None,
    secret: bool = False,
    restart: Sequence[str] = (),
    reload: Sequence[str] = (),
    also: Sequence[tuple[str, str]] = (),
) -> Resource:
    """Returns the resource for a file or link. Raises ProblemError if the content is too large.

    An argument that is None is not managed, so an existing file keeps that attribute. `also` has further triggers.
    """
    if content is not None and len(content) > LARGEST_FILE:
        raise ProblemError(f"the content of {path} is over {LARGEST_FILE // MIB} MiB", "Ship it in a package or image.")
    mode = None if link else mode or ("0600" if secret else None)
    digest = encoded = None
    if content is not None:
        digest, encoded = (_encoded if len(content) < _LARGE else _encoded_once)(content)
    given = {
        "type": "symlink" if link else "file",
        "link": link,
        "content": digest,
        "mode": mode,
        "owner": owner,
        "group": group,
    }
    triggers = (*[("restart", unit) for unit in restart], *[("reload", unit) for unit in reload], *also)
    return Resource(
        fields=None if absent else {name: value for name, value in given.items() if value is not None},
        payload={} if content is None else {"content": encoded},
        triggers=with_implied_triggers(path, triggers),
        hidden=_CONTENT if secret or (mode and not is_world_readable(mode)) else _NOTHING,
        disruption=Disruption.RESTART if restart else Disruption.HARMLESS,
        claims=(f"file:{path}",),
    )


def _encoded(content: bytes) -> tuple[str, str]:
    """Returns the content's digest, and the content in base64."""
    return f"sha256:{hashlib.sha256(content).hexdigest()}", base64.b64encode(content).decode()


# Nodes that each have an entry of their own for one large file share its content.
_encoded_once = functools.lru_cache(maxsize=8)(_encoded)


def is_world_readable(mode: str) -> bool:
    return bool(int(mode, 8) & 0o004)
