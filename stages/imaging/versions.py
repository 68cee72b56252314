"""The versions that must match on a GPU node, and the combinations that cannot work."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, NamedTuple

from lifecycle.site.fields import Line, Model, matching

DriverVersion = Annotated[
    str, matching(r"\d{3,4}(\.\d{1,4}){1,2}", "a driver's version", "Write it in full, like 570.124.06.")
]
CudaVersion = Annotated[str, matching(r"\d{1,2}\.\d{1,2}(\.\d{1,4})?", "a version of CUDA", "Write it like 12.8.")]

# The oldest driver for each major version of CUDA. Later toolkits of that version run on it with fewer features.
_OLDEST_DRIVERS = {9: "384.81", 10: "410.48", 11: "450.80.02", 12: "525.60.13", 13: "580.65.06"}
# The first data-centre branch that knows each GPU. Some boards of a model need a later release.
_FIRST_BRANCHES = {
    "V100": 384,
    "T4": 410,
    "A100": 450,
    "A10": 460,
    "A30": 460,
    "A40": 460,
    "H100": 520,
    "H800": 525,
    "L4": 525,
    "L40": 525,
    "L40S": 535,
    "GH200": 535,
    "H200": 535,
    "B200": 570,
    "GB200": 570,
    "B300": 580,
    "GB300": 580,
}


class GpuStack(Model):
    driver: DriverVersion | None = None
    cuda: CudaVersion | None = None
    fabric_manager: DriverVersion | None = None
    rdma: Line | None = None


class Clash(NamedTuple):
    """A version that cannot work, with the key in imaging.yaml at which to report it."""

    key: str
    cause: str
    remedy: str


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def clashes(stack: GpuStack, gpu_models: Collection[tuple[str, str]] = ()) -> Iterator[Clash]:
    """Yields the conflicts in a stack. `gpu_models` has each GPU model that it must drive, with its nodes."""
    if stack.driver is None:
        if stack.fabric_manager:
            yield Clash("fabric_manager", "Fabric Manager is named without a driver", "Add `driver`.")
        return
    driver = numbers_of(stack.driver)
    if stack.fabric_manager and numbers_of(stack.fabric_manager) != driver:
        cause = f"Fabric Manager {stack.fabric_manager} refuses to start on driver {stack.driver}"
        yield Clash("fabric_manager", cause, "The two must have the same full version.")
    if stack.cuda:
        major = numbers_of(stack.cuda)[0]
        # A CUDA that is newer than the table needs at least what the newest known one does.
        oldest = _OLDEST_DRIVERS.get(min(major, max(_OLDEST_DRIVERS)))
        if oldest and driver < numbers_of(oldest):
            cause = f"CUDA {stack.cuda} needs driver {oldest} or later, and the driver is {stack.driver}"
            yield Clash("driver", cause, "Take a newer driver, or an older CUDA.")
    for model, nodes in gpu_models:
        branch = max((_FIRST_BRANCHES.get(word, 0) for word in re.findall(r"[A-Z\d]+", model.upper())), default=0)
        if driver[0] < branch:
            cause = f"driver {stack.driver} is too old for the {model} in {nodes}"
            yield Clash("driver", cause, f"That GPU needs branch {branch} or later.")
