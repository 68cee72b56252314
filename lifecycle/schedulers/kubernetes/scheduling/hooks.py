"""Handles a chart's hooks, which Helm would create at some point of a release. Here the site decides on each."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.site.diagnostics import ProblemError

_ANNOTATION = "helm.sh/hook"
_RUNNING_ONCE = ("Job", "Pod")


def events_of(manifest: Object) -> list[str]:
    """Returns the events, such as `pre-install`, on which Helm runs the object. It is empty if that is no hook."""
    annotations = manifest["metadata"].get("annotations")
    stated = annotations.get(_ANNOTATION, "") if isinstance(annotations, dict) else ""
    return [event.strip() for event in str(stated).split(",") if event.strip()]


def is_part_of_release(hook: Object) -> bool:
    """Returns whether Helm would create the hook at any other time than in `helm test`."""
    return any(not event.startswith("test") for event in events_of(hook))


def name_of(hook: Object) -> str:
    return f"{hook['kind']}/{hook['metadata']['name']}"


def hooks_to_apply(hooks: Sequence[Object], decisions: Mapping[str, str]) -> list[Object]:
    """Returns the hooks to apply as ordinary objects. Raises ProblemError unless every hook has a decision."""
    for pattern in decisions:
        if not any(fnmatchcase(name_of(hook), pattern) for hook in hooks):
            known = ", ".join(map(name_of, hooks)) or "none"
            raise ProblemError(f"the chart has no hook {pattern}", f"Remove it from `hooks`. Its hooks are: {known}.")
    decided = [(hook, _decision(name_of(hook), decisions)) for hook in hooks]
    if undecided := [f"{name_of(hook)} ({', '.join(events_of(hook))})" for hook, decision in decided if not decision]:
        raise ProblemError(
            f"the chart has hooks, which lifecycle does not run: {', '.join(undecided)}",
            "Switch them off in its values, or name each under `hooks` with `skip` or `apply`.",
        )
    applied = [hook for hook, decision in decided if decision == "apply"]
    if running := next((hook for hook in applied if hook["kind"] in _RUNNING_ONCE), None):
        raise ProblemError(
            f"the hook {name_of(running)} has to run at a certain moment, so it cannot be an ordinary object",
            "Say `skip`, and do its work another way if the chart needs it.",
        )
    return applied


def _decision(name: str, decisions: Mapping[str, str]) -> str | None:
    """Returns the decision for the hook's own name, or else for the first pattern that matches."""
    return decisions.get(name) or next(
        (choice for pattern, choice in decisions.items() if fnmatchcase(name, pattern)), None
    )
