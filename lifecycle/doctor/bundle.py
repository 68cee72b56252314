"""Writes the archive for a bug report. Every text passes through one method, which masks the known secrets."""

import contextlib
import io
import json
import os
import platform
import tarfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions, entry_points
from pathlib import Path
from typing import Any

from lifecycle.compile.catalog import installed_stages
from lifecycle.doctor.scrubbing import references_in, scrub_text, scrub_yaml
from lifecycle.doctor.tools import tool_versions
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.own_stages.model import OWN_STAGES
from lifecycle.sdk.diagnosis import Diagnosis
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.files import decode_text, read_at_most
from lifecycle.site.inventory import DESIGN, INVENTORY
from lifecycle.site.references import References

_MAX_FILE_BYTES = 8 * 2**20
_MAX_LOG_ENTRIES = 200_000


@dataclass(frozen=True)
class Bundle:
    """An archive that has been written."""

    file: Path
    findings: Sequence[Diagnosis]
    contents: Mapping[str, str]
    """What each file in it has."""
    left_out: Sequence[str]
    """What could not be included, and why."""


class BundleWriter:
    MAX_RUNS = 10

    def __init__(self, file: Path, root: Path, redact: Callable[[str], str]) -> None:
        """Raises LifecycleError unless `file` is a new name in a folder that exists."""
        if os.path.lexists(file) or not file.parent.is_dir():
            raise LifecycleError(f"--bundle: {file} must be a new file in a folder that exists")
        self._file, self._root, self._redact = file, root, redact
        # A site with errors resolves none of its references, so those in its files are resolved here too.
        self._references = References(root)
        self._texts: dict[str, str] = {}
        self._contents: dict[str, str] = {}
        self._left_out: list[str] = []

    def add(self, name: str, text: str, description: str) -> None:
        self._texts[name], self._contents[name] = text, description

    def add_run(self, number: int, run: Mapping[str, Any], log: Iterable[str]) -> None:
        self.add(f"runs/{number}.json", json.dumps(self._scrubbed_values(run), indent=1), "a run and its steps")
        entries = deque(log, _MAX_LOG_ENTRIES)
        self.add(f"runs/{number}.log", "\n".join(entries), "its log")
        if len(entries) == _MAX_LOG_ENTRIES:
            self.leave_out(f"the log of run {number}, except for its last {_MAX_LOG_ENTRIES:,} entries")

    def leave_out(self, what: str) -> None:
        self._left_out.append(what)

    def write(self, findings: Sequence[Diagnosis]) -> Bundle:
        """Adds the versions and the site's files, and writes the archive, readable by this user alone."""
        self.add("versions.txt", _versions(), "the versions of lifecycle, Python, tools, plug-ins and libraries")
        self._add_site_files()
        if self._left_out:
            self.add("left-out.txt", "\n".join(self._left_out), "what could not be included")
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            for name, text in self._texts.items():
                content = f"{self._scrubbed(text).rstrip()}\n".encode(errors="backslashreplace")
                member = tarfile.TarInfo(f"lifecycle-bundle/{name}")
                member.size, member.mode, member.mtime = len(content), 0o600, int(time.time())
                archive.addfile(member, io.BytesIO(content))
        write_durably(self._file, data.getvalue(), 0o600)
        return Bundle(self._file, findings, self._contents, list(map(self._scrubbed, self._left_out)))

    def _scrubbed(self, text: str) -> str:
        return scrub_text(self._references.redact(self._redact(text)))

    def _scrubbed_values(self, value: Any) -> Any:
        """Scrubs the strings before they become JSON, whose escapes would hide a secret from the search."""
        if isinstance(value, Mapping):
            return {key: self._scrubbed_values(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._scrubbed_values, value))
        return self._scrubbed(value) if isinstance(value, str) else value

    def _add_site_files(self) -> None:
        """Adds only files whose format we know. Any other one in the site may be a list of secrets."""
        stems = {"site", "rollout", "drift", DESIGN}
        with contextlib.suppress(LifecycleError):  # A broken plug-in is among doctor's findings.
            stems |= {Path(stage.manifest.source).stem for stage in installed_stages().values()}
        manifests = [*self._root.glob(f"{OWN_STAGES}/*.y*ml"), *self._root.glob(f"{OWN_STAGES}/*/stage.y*ml")]
        for path in sorted([*self._root.glob(f"{INVENTORY}/*.y*ml"), *manifests]):
            name = str(path.relative_to(self._root))
            if path.stem.lower() not in stems and path not in manifests:
                self.leave_out(f"{name}: no built-in or installed stage reads it")
                continue
            try:
                text = decode_text(read_at_most(path, _MAX_FILE_BYTES))
            except (OSError, ValueError):
                self.leave_out(f"{name}: it cannot be read as text")
                continue
            for reference in references_in(text):
                with contextlib.suppress(ProblemError, ValueError):
                    self._references.data(reference)
            self.add(f"site/{name}", scrub_yaml(text), "without comments, free text, or values that may be secret")


def _versions() -> str:
    packages = sorted({f"{package.name} {package.version}" for package in distributions()}, key=str.lower)
    installed = entry_points()
    plugins = [
        f"{group} {entry.name}: {entry.value}, from {entry.dist.name if entry.dist else 'an unknown package'}"
        for group in sorted(installed.groups)
        if group.startswith("lifecycle.")
        for entry in installed.select(group=group)
    ]
    sections = {
        "System": [f"Python {platform.python_version()}", platform.platform()],
        "Tools": [f"{tool.check}: {tool.detail}" for tool in tool_versions()],
        "Plug-ins": plugins,
        "Python packages": packages,
    }
    return "\n\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())
