"""One zone's part of a call, as it travels. Both ends run the same release, and the site's key authenticates it."""

import contextlib
import functools
import hashlib
import io
import json
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lifecycle.compile.site import CompiledSite
from lifecycle.engine.options import RunOptions
from lifecycle.errors import TargetError
from lifecycle.paths import PACKAGE_DIR
from lifecycle.sdk.document import Observation, Snapshot
from lifecycle.sdk.events import Event
from lifecycle.sdk.owner import Outcome
from lifecycle.sdk.plugins import outside_packages
from lifecycle.site.diagnostics import ProblemError
from lifecycle.state.rows import StepRow


@dataclass(frozen=True)
class Shard:
    caller: str
    """Names the command. A worker keeps its connections for each."""
    sender: str | None
    """The zone of the worker that asks on the command's behalf."""
    epoch: int | None
    """Of the writer's lock, if the command has it."""
    files: dict[str, str]
    options: RunOptions
    needs_only_state: bool
    is_serving: bool
    is_scanning: bool
    function: Callable[..., dict[str, Any]]
    """Takes an environment, what is asked, and the arguments."""
    asked: Any
    arguments: tuple[Any, ...]
    when_repeated: Callable[..., dict[str, Any]] | None
    """Stands in for `function` after a worker has died in the middle of it."""


@dataclass(frozen=True)
class Reply:
    results: dict[str, Any]
    notes: list[Event]


def pack(value: Shard | Reply, redact: Callable[[str], str]) -> bytes:
    """Errors are redacted here, since the other end may not know this one's secrets."""

    class Packer(pickle.Pickler):
        def reducer_override(self, each: Any) -> Any:
            if isinstance(each, TargetError):
                takes_text = type(each).__init__ is TargetError.__init__
                return type(each) if takes_text else TargetError, (redact(str(each)),)
            if isinstance(each, Outcome | Observation | Snapshot) and each.error:
                return replace(each, error=redact(each.error)).__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return NotImplemented

    Packer(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def unpack(data: bytes) -> Any:
    return pickle.loads(data)


@functools.cache
def release() -> str:
    """The version, with a digest of the code: two checkouts of main can have the same number."""
    # A worker with another version of a plug-in would write other things than the plan shows.
    digest = hashlib.sha256("\n".join(outside_packages()).encode())
    for folder, folders, files in os.walk(PACKAGE_DIR, followlinks=True):
        skipped = ("__pycache__", "inventory") if Path(folder) == PACKAGE_DIR else ("__pycache__",)
        folders[:] = sorted(name for name in folders if name not in skipped)
        for path in (Path(folder, name) for name in sorted(files) if name.endswith((".py", ".yaml"))):
            digest.update(f"{path.relative_to(PACKAGE_DIR)}\0".encode() + path.read_bytes())
    return f"{version('lifecycle')}+{digest.hexdigest()[:10]}"


def digests_of_files(compiled: CompiledSite, steps: Sequence[StepRow]) -> dict[str, str]:
    """Of what they say, without comments or layout. Files that become resources count through those."""
    site = compiled.site
    sources, stages = list(site.sources.values()), set(site.configs)
    if compiled.needs_only_state:
        sources, stages = [site.sources["site"]], stages & {step.stage for step in steps}
    said = {source.place().file: source.data for source in sources}
    if site.ansible.inventory:
        said[site.ansible.inventory] = {name: each.model_dump() for name, each in site.devices.items()}
    contents = {name: json.dumps(data, default=str).encode() for name, data in said.items()}
    for name in sorted(stages):
        if programs := compiled.catalog[name].behaviour.programs:
            with contextlib.suppress(ProblemError):  # A rollback goes on if they are broken.
                contents = {**programs(site, compiled.references), **contents}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
