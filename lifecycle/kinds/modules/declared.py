"""Turns a declared module into resources: its files for the next boot, and its state in the running kernel."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.modules.resource import MAY_UNLOAD, NAME, REBUILDS_INITRAMFS, plain_value
from lifecycle.node.modules.read import module_boot_file, module_config_file
from lifecycle.sdk.document import REBOOTS, Document, Resource
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, matching

_WITH_UNDERSCORES = AfterValidator(lambda name: name.replace("-", "_"))
_OPTION = "options."

ModuleName = Annotated[
    str,
    matching(r"\w[\w-]{0,54}", "a module's name", "Write it as lsmod does, like nvidia_peermem."),
    _WITH_UNDERSCORES,
]
OptionName = Annotated[
    str,
    matching(r"\w[\w.-]*", "a module's option", "Name it as `modinfo --parameters` does."),
    _WITH_UNDERSCORES,
]
OptionValue = Annotated[
    str, matching(r"[ !#-\[\]-~]+", "an option's value", "Use ASCII without double quotes or backslashes.")
]


class ModuleEntry(Entry):
    state: Literal["loaded", "blocked"] = "loaded"
    options: Annotated[dict[OptionName, OptionValue], EmptyIsMapping] = {}  # noqa: RUF012

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"state": text}

    def settings(self) -> dict[str, Any]:
        """Returns each option as a separate setting, so that a node can override one of its group's."""
        settings = {name: value for name, value in super().settings().items() if name != "options"}
        return settings | {_OPTION + name: value for name, value in self.options.items()}


def _config(name: str, lines: list[str]) -> Document:
    path, content = module_config_file(name), "".join(f"{line}\n" for line in lines).encode()
    return {("files", path): file_resource(path, content, mode="0644", also=[REBUILDS_INITRAMFS])} if lines else {}


def _blocked(name: str) -> Document:
    payload, config = {"declared": True, "blocked": True}, ("files", module_config_file(name))
    unloaded = Resource({"loaded": False}, payload, (REBOOTS,), claims=(f"module:{name}",), tested_on_reboot=config)
    # `blacklist` alone lets it be loaded by name, or as another module's dependency.
    return _config(name, [f"blacklist {name}", f"install {name} /bin/false"]) | {(NAME, f"{name}/blocked"): unloaded}


def _loaded(name: str, options: dict[str, str]) -> Document:
    if "blocked" in options:
        raise ProblemError("`blocked` is a state, not an option", f"Write {name}: blocked.")
    quoted = {option: f'"{value}"' if " " in value else value for option, value in options.items()}
    plain = {option: plain_value(value) for option, value in options.items()}
    document = _config(name, [f"options {name} {option}={value}" for option, value in quoted.items()])
    path = module_boot_file(name)
    document["files", path] = file_resource(path, f"{name}\n".encode(), mode="0644")
    document[NAME, name] = Resource(
        {"loaded": True}, {"declared": True, "options": plain}, (MAY_UNLOAD,), claims=(f"module:{name}",)
    )
    config = ("files", module_config_file(name))
    for option, value in plain.items():
        payload = {"declared": True, "option": option, "options": {option: value}}
        document[NAME, f"{name}/{option}"] = Resource({"running": value}, payload, (REBOOTS,), tested_on_reboot=config)
    return document


def _declared_module(name: str, settings: Settings, _: BuildInputs) -> Document:
    options = {key.removeprefix(_OPTION): settings[key] for key in sorted(settings) if key.startswith(_OPTION)}
    return _blocked(name) if settings.get("state") == "blocked" else _loaded(name, options)


DECLARATION = Declaration(ModuleName, ModuleEntry, _declared_module)
