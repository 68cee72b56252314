"""Reads design.yaml, runs every rule, and applies the waivers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lifecycle.names import expand_list
from lifecycle.review.cluster import Cluster, devices_of
from lifecycle.review.design.model import DesignFile, Waiver
from lifecycle.review.judgement import Judgement, Verdict
from lifecycle.review.rules import fabric, failure, node, power, scheduling, security, storage, tenancy
from lifecycle.sdk.document import Desired
from lifecycle.site.diagnostics import Diagnostic, Place, ProblemError, SiteError, suggest
from lifecycle.site.inventory import DESIGN, files_named
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source, read_source

RULES = (
    *(fabric.PER_GPU, fabric.BISECTION, fabric.LOSSLESS, node.BOUND),
    *(power.RACK, power.ROW, power.FEED, power.SUPPLIES, power.COOLING),
    *(*failure.RULES, *storage.RULES, *tenancy.RULES),
    *(scheduling.GANG, scheduling.TOPOLOGY, security.IMAGES, security.EGRESS, security.MANAGEMENT),
)


@dataclass(frozen=True)
class Review:
    judgements: list[Judgement]
    idle_waivers: list[str]

    def count(self, verdict: Verdict) -> int:
        return sum(each.verdict is verdict for each in self.judgements)


def read_design(site: Site) -> DesignFile:
    """Raises SiteError."""
    if not (names := files_named(site.root, DESIGN)):
        return DesignFile()
    if len(names) > 1:
        raise SiteError([Diagnostic(Place(names[1]), f"{names[0]} exists too", "Keep one.")])
    source = read_source(site.root / names[0], names[0])
    design = validate_source(source, DesignFile, site)
    if design:
        _check_names(site, design, source)
    if source.diagnostics or not design:
        raise SiteError(source.diagnostics)
    return design


def _check_names(site: Site, design: DesignFile, source: Source) -> None:
    for selector in design.equipment:
        try:
            devices_of(site, selector)
        except ProblemError as error:
            source.report(["equipment", selector], error.cause, error.suggestion)
    racks = {device.rack for device in site.devices.values() if device.rack}
    lists = [(("facility", "rows", row), its) for row, its in design.facility.rows.items()]
    lists += [(("waive", rule, ""), waiver.only) for rule, waivers in design.waive.items() for waiver in waivers]
    for path, patterns in lists:
        try:
            names = [name for pattern in patterns for name in expand_list(pattern)]
        except ValueError as error:
            source.report(path, str(error), "Write it like r[1-4].")
            continue
        if path[0] == "facility" and (strangers := [name for name in names if name not in racks]):
            source.report(path, f"no device is in the rack {strangers[0]!r}", suggest(strangers[0], racks))
    for rule in (each for each in design.waive if each not in RULES):
        source.report(["waive", rule], f"there is no rule {rule!r}", suggest(rule, RULES))


def review(site: Site, desired: Desired) -> Review:
    """Of a site that is valid. Raises SiteError for design.yaml."""
    cluster = Cluster(site, read_design(site), desired)
    modules = (fabric, node, power, failure, storage, tenancy, scheduling, security)
    found = sorted((each for module in modules for each in module.rules(cluster)), key=lambda it: RULES.index(it.rule))
    idle = []
    for rule, waivers in cluster.design.waive.items():
        for waiver in waivers:
            before, found = found, [part for each in found for part in _waived(each, rule, waiver)]
            idle += [rule + f" for {', '.join(waiver.only)}" * bool(waiver.only)] * (found == before)
    return Review(found, idle)


def _waived(judgement: Judgement, rule: str, waiver: Waiver) -> Iterator[Judgement]:
    only = {name for pattern in waiver.only for name in expand_list(pattern)}
    covered = tuple(each for each in judgement.subjects if each in only or not only)
    if judgement.rule != rule or judgement.verdict is not Verdict.FINDING or (only and not covered):
        yield judgement
        return
    if rest := tuple(each for each in judgement.subjects if only and each not in only):
        yield replace(judgement, subjects=rest)
    yield replace(judgement, subjects=covered, verdict=Verdict.WAIVED, reason=waiver.reason)
