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
    """The waivers that match no finding."""

    def count(self, verdict: Verdict) -> int:
        return sum(judgement.verdict is verdict for judgement in self.judgements)


def read_design(site: Site) -> DesignFile:
    """Returns design.yaml, or its defaults if the site has none. Raises SiteError."""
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
    lists = [(("facility", "rows", row), members) for row, members in design.facility.rows.items()]
    lists += [(("waive", rule, ""), waiver.only) for rule, waivers in design.waive.items() for waiver in waivers]
    for path, patterns in lists:
        try:
            names = [name for pattern in patterns for name in expand_list(pattern)]
        except ValueError as error:
            source.report(path, str(error), "Write it like r[1-4].")
            continue
        if path[0] == "facility" and (unknown := [name for name in names if name not in racks]):
            source.report(path, f"no device is in the rack {unknown[0]!r}", suggest(unknown[0], racks))
    for rule in design.waive:
        if rule not in RULES:
            source.report(["waive", rule], f"there is no rule {rule!r}", suggest(rule, RULES))


def review(site: Site, desired: Desired) -> Review:
    """Reviews a valid site. Raises SiteError if design.yaml is not valid."""
    cluster = Cluster(site, read_design(site), desired)
    modules = (fabric, node, power, failure, storage, tenancy, scheduling, security)
    judgements = [judgement for module in modules for judgement in module.rules(cluster)]
    judgements.sort(key=lambda judgement: RULES.index(judgement.rule))
    unused = []
    for rule, waivers in cluster.design.waive.items():
        for waiver in waivers:
            waived = [part for judgement in judgements for part in _apply_waiver(judgement, rule, waiver)]
            if waived == judgements:
                unused.append(f"{rule} for {', '.join(waiver.only)}" if waiver.only else rule)
            judgements = waived
    return Review(judgements, unused)


def _apply_waiver(judgement: Judgement, rule: str, waiver: Waiver) -> Iterator[Judgement]:
    """Yields the judgement, split in two if the waiver covers only some of its subjects."""
    only = {name for pattern in waiver.only for name in expand_list(pattern)}
    covered = tuple(subject for subject in judgement.subjects if subject in only or not only)
    if judgement.rule != rule or judgement.verdict is not Verdict.FINDING or (only and not covered):
        yield judgement
        return
    if rest := tuple(subject for subject in judgement.subjects if only and subject not in only):
        yield replace(judgement, subjects=rest)
    yield replace(judgement, subjects=covered, verdict=Verdict.WAIVED, reason=waiver.reason)
