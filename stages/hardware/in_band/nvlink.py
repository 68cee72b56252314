"""Parses the output of `nvidia-smi nvlink -s`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lifecycle.stages.hardware.in_band.output import Output, one_line
from lifecycle.stages.hardware.in_band.smi import Gpu

_HEADING = re.compile(r"^GPU (\d+): .*?(?:\(UUID: ([\w-]+)\))?[ \t\r]*$", re.MULTILINE)
_LINK = re.compile(r"Link (\d+): (.*)")
_HAS_NONE = re.compile(r"(?i)not supported|does not (have or )?support")


@dataclass(frozen=True, slots=True)
class Links:
    """The NVLinks of one GPU. `active` is None if it reports no links."""

    slot: str
    active: int | None = None
    inactive: tuple[int, ...] = ()
    mig: bool = False
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class NvLink:
    """The NVLinks of all GPUs, or why they could not be read."""

    gpus: tuple[Links, ...] | None = None
    hangs: bool = False
    problem: str | None = None


def parse_links(output: Output, gpus: Sequence[Gpu]) -> NvLink:
    if output.status is None:
        return NvLink(hangs=True)
    _, *parts = _HEADING.split(output.out)
    sections = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    if not sections:
        has_none = _HAS_NONE.search(output.text) or (output.status == 0 and not output.text.strip())
        return NvLink(()) if has_none else NvLink(problem=output.complaint)
    by_uuid = {gpu.uuid: gpu for gpu in gpus if gpu.uuid}
    found = []
    for position, (index, uuid, body) in enumerate(sections):
        gpu = by_uuid.get(uuid) or (gpus[position] if len(sections) == len(gpus) else None)
        # A message in place of a GPU's links may have gone to stderr.
        found.append(_links(gpu.slot if gpu else f"GPU {index}", body.strip() or output.err, bool(gpu and gpu.mig)))
    is_explained = not output.status or any(links.active in (0, None) for links in found)
    return NvLink(tuple(found), problem=None if is_explained else one_line(f"exit status {output.status} {output.err}"))


def _links(slot: str, body: str, mig: bool) -> Links:
    if mig or "MIG mode" in body:
        return Links(slot, mig=True)
    if "all links are inactive" in body.lower():
        return Links(slot, active=0)
    active, inactive, problem = 0, [], None
    for line in filter(None, map(str.strip, body.splitlines())):
        link = _LINK.fullmatch(line)
        if link and re.search(r"(?i)inactive|^0(\.0*)? GB/s", link[2]):
            inactive.append(int(link[1]))
        elif link and re.search(r"(?i)^[\d.]+ GB/s|^active|sleep", link[2]):
            active += 1
        elif not _HAS_NONE.search(line) and not line.startswith("WARNING: infoROM"):
            problem = problem or one_line(line)
    return Links(slot, active if active or inactive else None, tuple(inactive), problem=problem)
