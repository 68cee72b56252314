"""Turns a declared argument into resources."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from lifecycle.kinds.kernel_args.drop_in import drop_in_for
from lifecycle.kinds.kernel_args.resource import ABSENT, NAME, PROTECTED, argument_text
from lifecycle.node.kernel_args.read import kernel_argument_file, kernel_argument_name
from lifecycle.sdk.document import REBOOTS, Document, Resource
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import OneOrMany, matching

_PRESENT = "present"


def _not_protected(name: str) -> str:
    if PROTECTED.fullmatch(kernel_argument_name(name)):
        raise ProblemError(f"{name} decides how the node finds and starts its system", "Set it in the node's image.")
    return name


ArgumentName = Annotated[
    str,
    matching(r"\w[\w.-]{0,99}", "a kernel argument's name", "Write `iommu: pt` for iommu=pt, and `quiet: present`."),
    AfterValidator(_not_protected),
]
ArgumentValue = Annotated[
    str,
    matching(
        r"""(?!.*["'`$\\])[ -~]{0,512}""",
        "a kernel argument's value",
        "Use ASCII without quotes, `$` or backslashes. Quotes are added where they are needed.",
    ),
]


class ArgumentEntry(Entry):
    value: Annotated[list[ArgumentValue], OneOrMany, Field(min_length=1)] = [_PRESENT]  # noqa: RUF012
    trial_boot: bool = True

    @model_validator(mode="before")
    @classmethod
    def _accept_a_list(cls, value: Any) -> Any:
        return {"value": value} if isinstance(value, list) else value

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"value": text}


def _declared_argument(typed: str, settings: Settings, _: BuildInputs) -> Document:
    values = settings.get("value", [_PRESENT])
    if ABSENT in values and len(values) > 1:
        raise ProblemError("`absent` excludes other values", "List only those that stay; the others are removed.")
    # The name is written as typed: to the kernel `-` and `_` are the same, but not to programs such as cloud-init.
    words = [typed if value == _PRESENT else f"{typed}={value}" for value in values if value != ABSENT]
    name = kernel_argument_name(typed)
    at_boot = Resource(
        {"at_boot": argument_text(words), "pinned": True},
        {"words": words, "drop_in": drop_in_for(name, words)},
        claims=(f"kernel_arg:{name}", f"file:{kernel_argument_file(name)}"),
    )
    payload = {"declared": True, "trial": settings.get("trial_boot", True)}
    running = Resource({"running": argument_text(words)}, payload, (REBOOTS,), tested_on_reboot=(NAME, name))
    return {(NAME, name): at_boot, (NAME, f"{name}/running"): running}


DECLARATION = Declaration(ArgumentName, ArgumentEntry, _declared_argument)
