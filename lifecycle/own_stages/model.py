"""The model of a manifest in a site's stages/."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from lifecycle.kinds.files.model import FilePath
from lifecycle.kinds.packages.kind import PackageName
from lifecycle.kinds.services.kind import UnitName
from lifecycle.kinds.sysctl.kind import ParameterName
from lifecycle.site.diagnostics import ProblemError, require_one_of
from lifecycle.site.fields import EmptyIsMapping, Line, Model, Name, OneOrMany, SecretReference, matching
from lifecycle.site.node_fields import NodeName, Selector

OWN_STAGES = "stages"
"""The folder of a site that has the manifests of its own stages."""
OWNERS = {"playbook": "ansible-runner", "nornir": "nornir", "pulumi": "pulumi"}
NONE, RESTORE, EARLIER = "none", "restore", "earlier"
VariableName = Annotated[str, matching(r"[A-Za-z_]\w*(:\w+)?", "a variable's name", "Use letters, digits and '_'.")]


def _has_values(value: Any) -> Any:
    """Refuses a variable that has an empty part, for which a tool would write None, null or nothing."""
    if value is None:
        raise ProblemError("it has no value, or a part of it has none", 'Give one, or remove it. Empty text is "".')
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _has_values(item)
    return value


class Owns(Model):
    """What a stage claims on its targets, so that no other stage manages it."""

    files: Annotated[list[FilePath], OneOrMany] = []
    packages: Annotated[list[PackageName], OneOrMany] = []
    services: Annotated[list[UnitName], OneOrMany] = []
    sysctl: Annotated[list[ParameterName], OneOrMany] = []
    other: Annotated[list[Line], OneOrMany] = []

    @property
    def patterns(self) -> list[str]:
        return [path for path in self.files if "*" in path]

    @property
    def readable(self) -> list[tuple[str, str]]:
        """The kind and key of each resource that the probe can read."""
        named = {"files": self.files, "packages": self.packages, "services": self.services, "sysctl": self.sysctl}
        return [(kind, key) for kind, keys in named.items() for key in dict.fromkeys(keys) if "*" not in key]

    @model_validator(mode="after")
    def _has_something(self) -> Self:
        if not (self.readable or self.patterns or self.other):
            raise ProblemError("the stage owns nothing", "List its files, packages, services, sysctl, or `other`.")
        return self


class OwnStageFile(Model):
    summary: Line | None = None
    playbook: Line | None = None
    nornir: Annotated[str, matching(r".+\.py:\w+", "a task", "Write it like tasks/banner.py:configure.")] | None = None
    pulumi: Line | None = None
    nodes: Selector | None = None
    switches: Line | None = None
    controller: NodeName | None = None
    needs: Annotated[list[Name], OneOrMany] = []
    owns: Owns
    way_back: Line | None = None
    drift: Literal["unknown", "owns", "check_mode"] | None = None
    disruption: Literal["none", "restart", "drain"] = "none"
    vars: Annotated[dict[VariableName, Annotated[Any, AfterValidator(_has_values)]], EmptyIsMapping] = {}
    secrets: Annotated[dict[VariableName, SecretReference], EmptyIsMapping] = {}
    files: Annotated[list[Line], OneOrMany] = []
    delegates_to: Selector | None = None
    stack: Name | None = None

    @property
    def tool(self) -> str:
        return next(key for key in OWNERS if getattr(self, key))

    @property
    def entry(self) -> str:
        return str(getattr(self, self.tool))

    @property
    def rollback_method(self) -> str:
        """`none`, `restore`, `earlier`, or the playbook or task that undoes the stage."""
        return self.way_back or (EARLIER if self.pulumi else NONE)

    @property
    def undo(self) -> str | None:
        """The playbook or task that undoes the stage, if it has one."""
        return None if self.rollback_method in (NONE, RESTORE, EARLIER) else self.rollback_method

    @property
    def has_check_mode(self) -> bool:
        return (self.drift or ("check_mode" if self.pulumi else "unknown")) == "check_mode"

    @model_validator(mode="after")
    def _fits_its_tool(self) -> Self:
        require_one_of("a stage", {key: bool(getattr(self, key)) for key in OWNERS}, "Give each its own manifest.")
        wrong_keys = ("nodes", "switches") if self.pulumi else ("controller", "stack")
        if key := next((name for name in wrong_keys if getattr(self, name)), None):
            raise ProblemError(f"`{key}` cannot be used with `{self.tool}`", "Remove it.")
        if key := next(
            (name for name in ("nodes", "switches") if name in self.model_fields_set and not getattr(self, name)), None
        ):
            raise ProblemError(
                f"`{key}` has no value, so the stage would run on all nodes", "Name them, or write `nodes: all`."
            )
        if self.nodes and self.switches:
            raise ProblemError("a stage is for nodes or for switches", "Give each its own manifest.")
        if self.disruption == "drain" and (self.switches or self.pulumi):
            raise ProblemError("only a stage for nodes can drain", "Remove `disruption`.")
        if both := self.vars.keys() & self.secrets.keys():
            raise ProblemError(f"{min(both)} is in both `vars` and `secrets`", "Keep one.")
        self._check_way_back()
        if self.drift == "owns" and (self.owns.patterns or self.owns.other):
            raise ProblemError("`drift: owns` cannot read patterns or `other`", "Name each file, or use check_mode.")
        return self

    def _check_way_back(self) -> None:
        undoing = {"playbook": "undo.yaml", "nornir": "tasks.py:undo", "pulumi": EARLIER}[self.tool]
        pattern = {"playbook": r".+\.ya?ml", "nornir": r".+\.py:\w+", "pulumi": EARLIER}[self.tool]
        if self.rollback_method not in (NONE, RESTORE) and not re.fullmatch(pattern, self.rollback_method):
            raise ProblemError(
                f"this `way_back` cannot be used with `{self.tool}`", f"Write none, restore, or {undoing}."
            )
        if self.rollback_method == RESTORE and (self.pulumi or self.owns.patterns or self.owns.other):
            cause = "`way_back: restore` can put back only files, packages, services and sysctl that are named"
            raise ProblemError(cause, f"Name each of them, or write {undoing}.")
