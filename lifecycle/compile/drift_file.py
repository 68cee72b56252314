"""Checks the names of stages and kinds in drift.yaml."""

from collections.abc import Collection

from lifecycle.sdk.stage import Catalog
from lifecycle.site.diagnostics import suggest
from lifecycle.site.drift import DRIFT, OUTLIERS
from lifecycle.site.site import Site
from lifecycle.site.yaml_source import KeyPath


def check_drift_file(site: Site, catalog: Catalog) -> None:
    """Reports each unknown name as an error in that file."""
    if DRIFT not in site.sources:
        return
    settings = site.drift

    def must_be(name: str, what: str, known: Collection[str], path: KeyPath) -> None:
        if name not in known:
            site.sources[DRIFT].report(path, f"{name!r} is not {what}", suggest(name, known))

    for name in settings.schedule:
        must_be(name, "a stage", ["all", OUTLIERS, *catalog], ("schedule", name))
    for index, rule in enumerate(settings.ignore):
        if rule.stage:
            must_be(rule.stage, "a stage", [OUTLIERS, *catalog], ("ignore", index, "stage"))
    for name in settings.repair.stages:
        must_be(name, "a stage", catalog, ("repair", "stages"))
    for name in settings.repair.kinds:
        repairable = {kind for stage in catalog.values() for kind in stage.code.repairable}
        must_be(name, "a kind that can be repaired automatically", repairable, ("repair", "kinds"))
