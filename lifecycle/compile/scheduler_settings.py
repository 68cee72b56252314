"""Validates `scheduler` in site.yaml against the model of the plug-in that it names."""

from dataclasses import replace

from pydantic import create_model

from lifecycle.sdk.scheduler_plugin import SCHEDULERS
from lifecycle.site.diagnostics import Diagnostic
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source

_KEY = "scheduler"


def load_scheduler_settings(site: Site, *, may_be_missing: bool = False) -> list[Diagnostic]:
    """Replaces `site.scheduler` by the plug-in's own settings. Returns the new errors. Raises PluginError.

    With `may_be_missing`, a plug-in that is not installed is no error until something asks for the scheduler.
    """
    if not site.scheduler or (may_be_missing and site.scheduler.type not in SCHEDULERS):
        return []
    name, source = site.scheduler.type, site.sources["site"]
    known_errors = list(source.diagnostics)
    if name not in SCHEDULERS:
        types = ", ".join(other for other in SCHEDULERS if other != "kubernetes")
        advice = f"Install a package that provides it, or use one of these types: {types}."
        source.report([_KEY, "type"], f"no installed package provides the scheduler {name!r}", advice)
    elif name == "kubernetes":
        advice = "Write `kubernetes: {controller: NODE}` instead."
        source.report([_KEY, "type"], "Kubernetes has its own key in site.yaml", advice)
    elif _KEY in source.data:
        section = replace(source, data={_KEY: source.data[_KEY]}, diagnostics=[])
        model = create_model("SchedulerSection", scheduler=(SCHEDULERS[name].settings, ...))
        if valid := validate_source(section, model):
            site.scheduler = getattr(valid, _KEY)
        source.diagnostics += [error for error in section.diagnostics if error not in known_errors]
    return source.diagnostics[len(known_errors) :]
