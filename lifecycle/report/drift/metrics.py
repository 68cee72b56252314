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
"""A metric's numbers, keyed by a tuple of label values."""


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


def metrics(drift: DriftReport, stages: Collection[str], *, site_is_valid: bool | None = None) -> str:
    """Returns the metrics. A server gives `site_is_valid`, and also gets ages, which would go stale in a file."""
    families = _Families(drift.site)
    _findings(families, drift)
    scans = {stage: drift.scans.get(stage) for stage in stages}
    good = {stage: scan.last_good.timestamp() if scan and scan.last_good else 0 for stage, scan in scans.items()}

    def by_stage(name: str, meaning: str, values: Mapping[str, float]) -> None:
        families.add(name, meaning, ["stage"], {(stage,): value for stage, value in values.items()})

    by_stage("scans_total", "Scans of all targets.", {name: scan.number if scan else 0 for name, scan in scans.items()})
    by_stage(
        "scan_duration_seconds",
        "How long the latest scan took.",
        {stage: scan.seconds for stage, scan in drift.latest.items()},
    )
    by_stage("last_good_scan_timestamp_seconds", "When the last good scan began; 0 if there was none.", good)
    if site_is_valid is not None:
        now = datetime.now(UTC).timestamp()
        # A scan that seems to be in the future was made before the clock was set back, and its age is not known.
        ages = {stage: now - began if 0 < began <= now else math.inf for stage, began in good.items()}
        by_stage("last_good_scan_age_seconds", "Time since the last good scan began.", ages)
        failed = {stage: stage in drift.errors for stage in (*stages, *drift.errors)}
        by_stage("scan_failed", "Whether the latest scan could not be made.", failed)
        families.add("site_valid", "0 while the site's files are broken.", [], {(): site_is_valid})
    queued = {(channel,): number for channel, (number, _) in drift.undelivered.items()}
    families.add("notifications_undelivered", "Notifications that wait to be delivered.", ["channel"], queued)
    return generate_latest(families).decode()


def _findings(families: _Families, drift: DriftReport) -> None:
    targets = Counter((result.stage, state_of(result)) for result in drift.results)
    every_state = {(stage, state): targets[stage, state] for stage in drift.latest for state in STATES}
    families.add("targets", "Targets by their state in the latest scan.", ["stage", "state"], every_state)
    drifted = {
        (result.stage, result.target): len(addresses)
        for result in drift.results
        if (addresses := {difference.address for difference in result.differences if difference.cause is Cause.DRIFT})
    }
    families.add("drifted_resources", "Drifted resources, for each target that has any.", ["stage", "target"], drifted)
    flapping = Counter(stage for stage, _, kind, _ in drift.flapping if kind)
    by_stage: Samples = {(stage,): flapping[stage] for stage in drift.latest}
    families.add("flapping_resources", "Resources that keep drifting.", ["stage"], by_stage)
    expired = sum(hold.expired for hold in drift.holds)
    families.add(
        "holds",
        "Holds, by whether they have expired.",
        ["expired"],
        {("false",): len(drift.holds) - expired, ("true",): expired},
    )
    if comparison := drift.comparison:
        nodes = {node for outlier in comparison.outliers for node in outlier.targets}
        families.add("outliers", "Nodes that are unlike their peers.", [], {(): len(nodes)})
