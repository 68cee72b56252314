"""Saved plans on disk: JSON, or Markdown with the same data in a comment."""

import base64
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lifecycle.engine.plan.plan import Plan
from lifecycle.engine.plan.saved_plan import FORMAT
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.names import fold
from lifecycle.report.lines import fenced
from lifecycle.report.text import plan_summary
from lifecycle.site.files import decode_text, read_at_most

_MAX_BYTES = 256 * 2**20
_OPENING = "<!-- lifecycle-plan "


def is_markdown(path: Path) -> bool:
    return path.suffix.lower() in (".md", ".markdown")


def markdown(site: str, plan: Plan, text: Sequence[str]) -> list[str]:
    """Returns the plan as Markdown. Text from devices appears only inside the code block."""
    # A sign is coloured only in the first column.
    diff = [line if re.match(r" +(---|\+\+\+) ", line) else re.sub(r"^( +)([-+])", r"\2\1", line) for line in text]
    return [f"### Plan for `{site}`", "", f"`{plan_summary(plan)}`", "", *_wave_table(plan), *fenced(diff, "diff")]


def _wave_table(plan: Plan) -> Iterator[str]:
    if plan.waves:
        yield "| Wave | Targets | Role | Stages | Disruption | Drains | Then |"
        yield "|---|---|---|---|---|---|---|"
        for wave in plan.waves:
            drains = f"`{fold(wave.drained_nodes)}`" if wave.drains else ""
            cells = (
                wave.role,
                ", ".join(wave.targets),
                wave.disruption.wording,
                drains,
                "approval" if wave.approval else "",
            )
            yield f"| {wave.number} | `{fold(wave.all_targets)}` | {' | '.join(cells)} |"
        yield ""


def write_plan(path: Path, saved: Mapping[str, Any]) -> None:
    if path.exists() and not _may_be_replaced(path):
        raise LifecycleError(f"{path} exists and is not a saved plan, so it was left alone")
    if is_markdown(path):
        packed = base64.b64encode(zlib.compress(json.dumps(saved).encode())).decode()
        content = "\n".join([*saved["text"], "", f"{_OPENING}{packed} -->"])
    else:
        content = json.dumps(saved, indent=1)
    try:
        write_durably(path, f"{content}\n".encode(), 0o644)
    except OSError as error:
        raise LifecycleError(f"cannot write {path}: {error.strerror}") from None


def read_plan(path: Path) -> dict[str, Any]:
    saved, shown = _parse(path)
    if saved["format"] != FORMAT:
        raise LifecycleError(f"{path} is in the format {saved['format']}, which needs a newer release of lifecycle")
    if shown is not None and _trimmed(shown) != _trimmed("\n".join(map(str, saved.get("text") or ()))):
        raise LifecycleError(f"{path} has been edited; make the plan again")
    return saved


def _parse(path: Path) -> tuple[dict[str, Any], str | None]:
    """Returns the plan's data and, for a Markdown file, the text that a reader sees."""
    try:
        raw = read_at_most(path, _MAX_BYTES)
    except OSError as error:
        raise LifecycleError(f"cannot read {path}: {error.strerror}") from None
    try:
        text, shown = decode_text(raw), None
        if not text.lstrip().startswith("{"):
            before, _, rest = text.rpartition(_OPENING)
            packed, _, after = rest.partition(" -->")
            text, shown = zlib.decompressobj().decompress(base64.b64decode(packed), _MAX_BYTES).decode(), before + after
        saved = json.loads(text)
        if saved["format"].startswith(FORMAT.rstrip("0123456789")):
            return saved, shown
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError, zlib.error):
        pass
    raise LifecycleError(f"{path} is not a saved plan, or is cut short; `lifecycle plan --out FILE` makes one")


def _may_be_replaced(path: Path) -> bool:
    try:
        return (path.is_file() and not path.stat().st_size) or bool(_parse(path))
    except LifecycleError:
        return False


def _trimmed(text: str) -> list[str]:
    """Returns the lines without their ends and trailing spaces, which git and editors may change."""
    return [line.rstrip() for line in text.strip().splitlines()]
