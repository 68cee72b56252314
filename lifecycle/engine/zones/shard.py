"""Defines a shard, which is one zone's part of a call, and its reply.

Both are pickled. That is safe because both ends run the same code, and the site's key authenticates the bytes.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import pickle
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lifecycle.compile.site import CompiledSite
from lifecycle.engine.options import RunOptions
from lifecycle.errors import TargetError
from lifecycle.names import count_of
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.events import Event
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome
from lifecycle.sdk.plugins import outside_packages
from lifecycle.sdk.snapshot import RestoreEffects, Snapshot
from lifecycle.site.diagnostics import ProblemError
from lifecycle.state.rows import StepRow


@dataclass(frozen=True)
class Shard:
    """A call for a worker to make: `function(environment, targets, *arguments)`."""

    caller: str
    """Identifies the command. A worker keeps a session with connections for each."""
    sender: str | None
    """The zone of the worker that sends the shard for the command, or None if the command sends it itself."""
    epoch: int | None
    """The epoch of the writer's lock, if the command holds it."""
    files: dict[str, str]
    """The digests of the command's site files, by name."""
    options: RunOptions
    despite_file_errors: bool
    is_serving: bool
    is_scanning: bool
    log_level: int
    """The worker sends back what it logs at this level or above."""
    function: Callable[..., dict[str, Any]]
    targets: Collection[str]
    """The targets' names, or a mapping with a value for each."""
    arguments: tuple[Any, ...]
    when_repeated: Callable[..., dict[str, Any]] | None
    """Is called instead of `function` after a worker has died in the middle of that."""

    @property
    def summary(self) -> str:
        """Describes the shard in a few words, such as `day2 apply on 2 targets`."""
        words = [word for word in self.arguments[:2] if isinstance(word, str) and word.isidentifier()]
        action = " ".join(words) or self.function.__name__.strip("_").replace("_", " ")
        return f"{action} on {count_of(len(self.targets), 'target')}"


@dataclass(frozen=True)
class Reply:
    """The results of a shard by target, and the notes for the user that came up meanwhile."""

    results: dict[str, Any]
    notes: list[Event]


def pack(value: Shard | Reply, redact: Callable[[str], str]) -> bytes:
    """Returns `value` pickled, with its errors redacted, since the other end may not know this end's secrets."""

    class Packer(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, TargetError):
                takes_text = type(item).__init__ is TargetError.__init__
                return type(item) if takes_text else TargetError, (redact(str(item)),)
            if isinstance(item, Outcome | Observation | Snapshot | Listing | RestoreEffects) and item.error:
                return replace(item, error=redact(item.error)).__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return NotImplemented

    Packer(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def unpack(data: bytes) -> Any:
    """Returns what `pack` was given. Pass only bytes that the site's key has authenticated."""
    return pickle.loads(data)


@functools.cache
def code_version() -> str:
    """Returns lifecycle's version with a digest of its code, since two checkouts can have the same version number."""
    # A worker with another version of a plug-in would write other things than the plan shows.
    digest = hashlib.sha256("\n".join(outside_packages()).encode())
    for folder, folders, files in os.walk(PACKAGE_DIR, followlinks=True):
        skipped = ("__pycache__", "inventory") if Path(folder) == PACKAGE_DIR else ("__pycache__",)
        folders[:] = sorted(name for name in folders if name not in skipped)
        for path in (Path(folder, name) for name in sorted(files) if name.endswith((".py", ".yaml"))):
            digest.update(f"{path.relative_to(PACKAGE_DIR)}\0".encode() + path.read_bytes())
    return f"{version('lifecycle')}+{digest.hexdigest()[:10]}"


def digests_of_files(compiled: CompiledSite, steps: Sequence[StepRow]) -> dict[str, str]:
    """Returns a digest of each site file's data, ignoring comments and layout.

    Files that become resources are left out, since `DeclaredContent` compares those. A rollback needs only site.yaml
    and the programs of the stages in `steps`.
    """
    site = compiled.site
    sources, stages = list(site.sources.values()), set(site.configs)
    if compiled.despite_file_errors:
        sources, stages = [site.sources["site"]], stages & {step.stage for step in steps}
    parsed = {source.place().file: source.data for source in sources}
    if site.ansible.inventory:
        parsed[site.ansible.inventory] = {name: device.model_dump() for name, device in site.devices.items()}
    contents = {name: json.dumps(data, default=str).encode() for name, data in parsed.items()}
    for name in sorted(stages):
        if programs := compiled.catalog[name].code.programs:
            with contextlib.suppress(ProblemError):  # A rollback continues even if they are broken.
                contents = {**programs(site, compiled.references), **contents}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
