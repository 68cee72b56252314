"""Builds the calls of `node/probe.py` from the kinds' probes."""

from collections.abc import Collection, Mapping
from typing import Any

from lifecycle.access.programs import Function, Program, name_of
from lifecycle.kinds.registry import KINDS
from lifecycle.node.probe import read_resources, survey


def probe_program(kinds: Collection[str], *, snapshot: bool = False) -> Program:
    """Returns the program that reads resources of these kinds."""
    foresees = snapshot and any(KINDS[name].probe.foresee for name in kinds)
    readers = (_reader(name, snapshot) for name in sorted(kinds))
    return Program.of(read_resources, *readers, effect="runs" if foresees else "reads")


def probe_request(keys: Mapping[str, Mapping[str, Any]], *, snapshot: bool = False) -> dict[str, Any]:
    """Returns the request for that program. `keys` has, by kind, each resource's key and what the probe must know."""
    kinds = {name: (name_of(_reader(name, snapshot)), of_kind) for name, of_kind in keys.items()}
    return {"kinds": kinds, "snapshot": snapshot}


def listers() -> dict[str, Function]:
    """Returns the function of each kind that can list all that a node has."""
    return {name: kind.probe.list_all for name, kind in KINDS.items() if kind.probe.list_all}


def survey_program(kinds: Collection[str], *, with_listing: bool) -> Program:
    """Returns the program that answers several requests for readings of these kinds, and one for a listing."""
    readers = (_reader(name, snapshot=False) for name in sorted(kinds))
    return Program.of(survey, *readers, *(listers().values() if with_listing else ()), effect="reads")


def listing_request(stamps: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the request for a listing. `stamps` has that of each kind's last list, if there is one."""
    return {name: (name_of(lister), stamps.get(name)) for name, lister in listers().items()}


def _reader(kind: str, snapshot: bool) -> Function:
    probe = KINDS[kind].probe
    return probe.foresee if snapshot and probe.foresee else probe.read
