"""Validates a task's entries and builds their resources, with the code of the day2 stage."""

from collections.abc import Iterator
from typing import Any

from pydantic import create_model

from lifecycle.collection.arguments import Arguments
from lifecycle.errors import LifecycleError
from lifecycle.kinds.files.templates import Templates
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import Diagnostic, Place
from lifecycle.site.drift import DriftFile
from lifecycle.site.fields import Model
from lifecycle.site.model import Node, SshSettings, StateSettings
from lifecycle.site.references import References
from lifecycle.site.rollout import RolloutFile
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source
from lifecycle.stages.day2.documents import Builder
from lifecycle.stages.day2.model import KEYS, Section

_IN_DAY2 = "Declare it in a site's day2.yaml."


class Options(Model):
    """The safeguards of the engine that a task may do without."""

    allow_irreversible: bool = False
    skip_drain: bool = False
    skip_revert_timer: bool = False


_Task = create_model("Task", __base__=(Section, Options))
_Task.model_rebuild()  # Here, so that each of Ansible's forks need not.


def declared(arguments: Arguments, place: Place, references: References, host: str) -> tuple[Document, Options]:
    """Returns the task's resources and options. Raises LifecycleError, with every error that is found."""
    source = Source(place.file, arguments.data, {(): place.line})
    task: Any = validate_source(source, _Task)
    if task and arguments.not_text:  # A model would take false for the uid 0, but not the word.
        worded = Source(place.file, _with_words(arguments.data), source.lines)
        validate_source(worded, _Task)
        source.diagnostics += worded.diagnostics
    if arguments.has_lost_number or (source.diagnostics and arguments.not_text):
        cause = f"Ansible has not kept the spelling of {', '.join(arguments.not_text)}"
        source.report((), cause, "Where text is meant, put the value in quotes, also in the variable that it is from.")
    source.diagnostics += [Diagnostic(place, *problem) for problem in _needing_a_site(task)] if task else []
    document: Document = {}
    if task and not source.diagnostics:
        site = _site_of_one(host, references)
        inputs = Inputs(site, references, derive_secret=lambda _: b"")
        document = Builder(inputs, source, {host: task}, Templates(site, references)).documents([host], [host])[host]
    if source.diagnostics or not task:
        raise LifecycleError("\n".join(f"{each.cause}. {each.suggestion}" for each in source.diagnostics))
    return document, task


def _with_words(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_words(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_words, value))
    return str(value).lower() if isinstance(value, bool) else value


def _needing_a_site(task: Any) -> Iterator[tuple[str, str]]:
    if task.vars:
        yield "`vars` are for a site's templates", "Use Ansible's own variables."
    if task.nics:
        yield "`nics` takes its settings from a site's fabric.yaml", _IN_DAY2
    for kind, declaration in KEYS.items():
        for key in (key for key, entry in getattr(task, kind).items() if declaration.is_per_node(entry.settings())):
            if kind == "files":
                advice = """Use Ansible's, with content: "{{ lookup('ansible.builtin.template', 'NAME.j2') }}"."""
                yield f"files > {key}: a `template` is rendered from a site", advice
            else:
                yield f"{kind} > {key}: it depends on what a site says about the node", _IN_DAY2


def _site_of_one(host: str, references: References) -> Site:
    """Returns a site that says nothing. A kind's `build` may look at one."""
    return Site(
        nodes={host: Node()},
        switches={},
        root=references.root,
        name="playbook",
        ssh=SshSettings(),
        state=StateSettings(),
        state_dir=references.root,
        rollout=RolloutFile(),
        drift=DriftFile(),
    )
