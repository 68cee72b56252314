"""The drift report in Prometheus's text format, for /metrics and for the node exporter's textfile collector."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lifecycle.drift.report import DriftReport
from lifecycle.report.drift.data import STATES, state_of
from lifecycle.sdk.diff import Cause

Samples = Mapping[Any, float]
"""By a tuple of label values."""


class _Families(Collector):
    def __init__(self, site: str) -> None:
        self._site = site
        self._families: list[Metric] = []

    def add(self, name: str, meaning: str, labels: Iterable[str], samples: Samples) -> None:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        self._families.append(family := kind(f"lifecycle_{name}", meaning, labels=["site", *labels]))
        for values, number in samples.items():
            family.add_metric([self._site, *values], number)

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)


def metrics(standing: DriftReport, stages: Collection[str], *, site_is_valid: bool | None = None) -> str:
    """`site_is_valid` is for a server. A file gets no ages, since they would stand still while it grows old."""
    families = _Families(standing.site)
    _findings(families, standing)
    scans = {stage: standing.scans.get(stage) for stage in stages}
    good = {stage: each.last_good.timestamp() if each and each.last_good else 0 for stage, each in scans.items()}

    def by_stage(name: str, meaning: str, values: Mapping[str, float]) -> None:
        families.add(name, meaning, ["stage"], {(stage,): value for stage, value in values.items()})

    by_stage("scans_total", "Scans of all targets.", {name: each.number if each else 0 for name, each in scans.items()})
    by_stage("scan_duration_seconds", "Of the latest scan.", {k: each.seconds for k, each in standing.latest.items()})
    by_stage("last_good_scan_timestamp_seconds", "When the last good scan began; 0 if there was none.", good)
    if site_is_valid is not None:
        now = datetime.now(UTC).timestamp()
        # A scan that seems yet to come was made before the clock was set back, and its age is not known.
        ages = {stage: now - began if 0 < began <= now else math.inf for stage, began in good.items()}
        by_stage("last_good_scan_age_seconds", "Since the last good scan began.", ages)
        failed = {stage: stage in standing.errors for stage in (*stages, *standing.errors)}
        by_stage("scan_failed", "Whether the latest scan could not be made.", failed)
        families.add("site_valid", "0 while the site's files are broken.", [], {(): site_is_valid})
    owed = {(channel,): number for channel, (number, _) in standing.undelivered.items()}
    families.add("notifications_undelivered", "Notifications that wait to be delivered.", ["channel"], owed)
    return generate_latest(families).decode()


def _findings(families: _Families, standing: DriftReport) -> None:
    targets = Counter((each.stage, state_of(each)) for each in standing.results)
    every_state = {(stage, state): targets[stage, state] for stage in standing.latest for state in STATES}
    families.add("targets", "Targets by their state in the latest scan.", ["stage", "state"], every_state)
    drifted = {
        (result.stage, result.target): len(addresses)
        for result in standing.results
        if (addresses := {each.address for each in result.differences if each.cause is Cause.DRIFT})
    }
    families.add("drifted_resources", "For each target that has any.", ["stage", "target"], drifted)
    flapping = Counter(stage for stage, _, kind, _ in standing.flapping if kind)
    by_stage: Samples = {(stage,): flapping[stage] for stage in standing.latest}
    families.add("flapping_resources", "Resources that keep drifting.", ["stage"], by_stage)
    expired = sum(each.expired for each in standing.holds)
    families.add("holds", "Holds.", ["expired"], {("false",): len(standing.holds) - expired, ("true",): expired})
    if comparison := standing.comparison:
        nodes = {node for each in comparison.outliers for node in each.targets}
        families.add("outliers", "Nodes that are unlike their peers.", [], {(): len(nodes)})
