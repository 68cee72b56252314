"""Builds the desired document of a node with a stack of packages, and turns its status into the same fields."""

from collections.abc import Mapping
from typing import Any

from lifecycle.names import brief
from lifecycle.node.gpu_stack.stack import (
    DRIVER_PACKAGES,
    FABRIC_MANAGER,
    FOLDER,
    PEER_MEMORY,
    PEER_MEMORY_FILE,
    as_asked,
    asked_of,
    driver_in,
    must_match,
)
from lifecycle.node.packages.builds import (
    builds_in,
)
from lifecycle.node.packages.dnf import DNF_SETTINGS
from lifecycle.sdk.document import Disruption, Document, Fields, Resource
from lifecycle.site.site import Site
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.stack_model import PackageStack

STACK = ("gpu", "stack")
NOT_LOADED = "not loaded"
RUNNING = ("loaded driver", "fabric manager", "peer memory")
"""The fields that only a reboot changes."""
KERNEL_PINS = "kernel pins"
IN_PLACE = ("pins", KERNEL_PINS, "at boot")
"""The fields that can be changed while jobs run."""
Status = dict[str, Any]
"""The answer of node/gpu_stack/status.py."""

_RESERVED = (
    *(f"package:{pattern}" for pattern in DRIVER_PACKAGES),
    # These hold the pins, and the packages that a rollback needs.
    *(f"file:{path}" for path in (DNF_SETTINGS, "/etc/yum.conf", "/var/lib/dpkg/status", FOLDER, f"{FOLDER}/*")),
)


def stack_documents(site: Site, stack_of: Mapping[str, str]) -> dict[str, Document]:
    stacks: Mapping[str, PackageStack] = site.configs[NAME].packages
    documents = {name: {STACK: _resource(site, name, stacks[name])} for name in set(stack_of.values())}
    return {node: documents[name] for node, name in stack_of.items()}


def _resource(site: Site, name: str, stack: PackageStack) -> Resource:
    asked = {"driver": stack.driver, "install": stack.versions}
    fields: Fields = {f"package {package}": asked_of(package, asked) for package in stack.versions}
    fields |= {"installed driver": stack.driver, "loaded driver": stack.driver, "pins": "all", "at boot": "all"}
    fields[KERNEL_PINS] = "all"
    claims, at_boot = [f"package:{package}" for package in stack.versions], {}
    if stack.fabric_manager:
        fields["fabric manager"], at_boot["fabric_manager"] = stack.driver, True
        claims.append(f"service:{FABRIC_MANAGER}")
    if stack.peer_memory:
        fields["peer memory"], at_boot["peer_memory"] = "loaded", True
        claims += [f"module:{PEER_MEMORY}", f"file:{PEER_MEMORY_FILE}"]
    return Resource(
        fields,
        {"stack": asked, "at_boot": at_boot},
        disruption=Disruption.REBOOT,
        updatable_in_place=IN_PLACE,
        claims=tuple(claims),
        reserves=_RESERVED,
        place=site.sources[NAME].place("packages", name),
        retain_on_delete=True,
    )


def stack_fields(status: Status, wanted: Resource) -> Fields:
    """Returns the observed fields of the stack, limited to those that `wanted` has."""
    stack = wanted.payload["stack"]
    members, unfinished = builds_in(status["members"]), builds_in(status["unfinished"])
    fields: Fields = {}
    for name in stack["install"]:
        versions = (
            as_asked(build, stack) + (", unfinished" if build in unfinished else "")
            for build in members
            if build.name == name
        )
        fields[f"package {name}"] = ", ".join(dict.fromkeys(versions)) or "absent"
    unpinned = [build.name for build in members if list(build) not in status["pinned"]]
    unpinned_kernel = [build[0] for build in status["kernel"] if build not in status["pinned"]]
    unset = [name.replace("_", " ") for name in wanted.payload["at_boot"] if not status["at_boot"][name]]
    manager = status["fabric_manager"]
    fields |= {
        "installed driver": installed_driver(status, stack),
        "loaded driver": loaded_driver(status, stack)
        + (", from before the packages changed" if status["is_stale"] else ""),
        "fabric manager": (driver_in(manager, stack["driver"]) or manager) if manager else "not running",
        "peer memory": "loaded" if status["peer_memory"] else NOT_LOADED,
        "pins": f"none on {brief(unpinned)}" if unpinned else "all",
        KERNEL_PINS: f"none on {brief(unpinned_kernel)}" if unpinned_kernel else "all",
        "at boot": f"without {' and '.join(unset)}" if unset else "all",
    }
    return {name: fields[name] for name in wanted.fields or ()}


def loaded_driver(status: Status, stack: dict[str, Any]) -> str:
    return str(driver_in(status["driver"] or "", stack["driver"]) or status["driver"] or NOT_LOADED)


def installed_driver(status: Status, stack: dict[str, Any]) -> str:
    """Returns the version of the driver's packages. If they differ, it lists the packages of each version."""
    names: dict[str, list[str]] = {}
    unfinished = builds_in(status["unfinished"])
    for build in (member for member in builds_in(status["members"]) if must_match(member, stack)):
        version = "unfinished" if build in unfinished else driver_in(build.version, stack["driver"]) or build.version
        names.setdefault(version, []).append(build.name)
    if len(names) > 1:
        return "; ".join(f"{version}: {brief(packages)}" for version, packages in sorted(names.items()))
    return next(iter(names), "none")
