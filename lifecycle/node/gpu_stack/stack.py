"""Which packages make up a GPU stack, and how their versions are read."""

import re
from typing import Any, Dict, List, Optional

from lifecycle.node.packages.builds import Build, name_matches

FOLDER = "/var/lib/lifecycle/gpu-stack"
CHANGED_IN_THIS_BOOT = "/run/lifecycle-gpu-stack-changed"
FABRIC_MANAGER = "nvidia-fabricmanager"
PEER_MEMORY = "nvidia_peermem"
PEER_MEMORY_FILE = "/etc/modules-load.d/lifecycle-peer-memory.conf"
NVLINK_PACKAGES = "nvlink5*"
PREBUILT_MODULES = r"linux-modules-nvidia-(\d{3}(?:-server)?(?:-open)?)-(.+)"
"""Ubuntu's signed modules: the driver's branch and variant, then a kernel's release or a metapackage's flavour."""

# They come with a driver, but distributions give them a version of their own.
_AT_ANY_VERSION = (
    *("nvidia-modprobe", "nvidia-persistenced", "nvidia-settings", "nvidia-xconfig", "nvidia-legacy-check"),
    *("libxnvctrl*", "nvidia-libXNVCtrl*", "nvidia-egl-common", "nvidia-opencl-common", "nvidia-vulkan-common"),
)
_AT_THE_DRIVERS_VERSION = (
    *("nvidia-driver*", "nvidia-open*", "nvidia-headless*", "cuda-drivers*", "nvidia-utils*", "nvidia-compute-utils*"),
    *("nvidia-dkms*", "nvidia-kernel-*", "nvidia-kmod*", "kmod-nvidia*", "akmod-nvidia*", "dkms-nvidia*"),
    *("nvidia-fabric*", "nvidia-imex*", "libnvsdm*", "libnvidia-nscq*", "nvidia-smi", "nvidia-powerd", NVLINK_PACKAGES),
    # All libraries but the container toolkit's, libnvidia-container*.
    *("libnvidia-[!c]*", "libnvidia-c[!o]*", "libnvidia-com*", "libcuda1", "libcudadebugger1", "libnvcuvid1"),
    *("libnvoptix1", "lib*-nvidia*", "nvidia-tesla-*", "nvidia-*-icd", "nvidia-alternative", "nvidia-vdpau*"),
    *("nvidia-firmware", "nvidia-firmware-???", "firmware-nvidia-gsp", "xserver-xorg-video-nvidia*", "xorg-*-nvidia*"),
)
# Named for one kernel or one release, or built against the driver.
_BESIDE_THE_DRIVER = ("linux-*-nvidia-[0-9][0-9][0-9]*", "nvidia-firmware-*", "nvidia[-_]peer[-_]memory*")
DRIVER_PACKAGES = (*_AT_THE_DRIVERS_VERSION, *_AT_ANY_VERSION, *_BESIDE_THE_DRIVER)
"""All that a move may remove, and that no other stage may manage."""


def driver_in(version: str, spelling: str = "") -> Optional[str]:
    """Returns 570.124.06 for 3:570.124.06-1.el9. If that is the same version as `spelling`, returns `spelling`."""
    found = re.match(r"(?:\d+:)?(\d{3,4}(?:\.\d+){1,2})(?![\d.])", version)
    if not found:
        return None
    is_same = spelling and list(map(int, found.group(1).split("."))) == list(map(int, spelling.split(".")))
    return spelling if is_same else found.group(1)


def as_asked(build: Build, stack: Dict[str, Any]) -> str:
    """Returns a build's version in as much detail as the stack gives it, for comparing with `asked_of`."""
    asked = stack["install"].get(build.name)
    if not asked:
        return driver_in(build.version, stack["driver"]) or build.version
    epoch, _, version = build.version.rpartition(":")
    version = version if "-" in asked else version.rsplit("-", 1)[0]
    return (epoch or "0") + ":" + version if ":" in asked else version


def asked_of(name: str, stack: Dict[str, Any]) -> str:
    """Returns the version that the stack asks of a package."""
    return str(stack["install"].get(name) or stack["driver"])


def is_member(build: Build, stack: Dict[str, Any]) -> bool:
    """Returns whether a build is part of the stack. Members are pinned, and a rollback restores all of them."""
    is_the_drivers = name_matches(build.name, _AT_THE_DRIVERS_VERSION + _AT_ANY_VERSION) and driver_in(build.version)
    return build.name in stack["install"] or (bool(is_the_drivers) and not _is_left_out(build, stack))


def _is_left_out(build: Build, stack: Dict[str, Any]) -> bool:
    return name_matches(build.name, stack.get("left_out", ()))


def kernel_packages(installed: List[Build]) -> List[Build]:
    """Returns what must be pinned with prebuilt modules: a new kernel would come without them."""
    modules = [build for build in installed if re.fullmatch(PREBUILT_MODULES, build.name)]
    found = (re.fullmatch(r"linux-image-((?!unsigned-\d)\D.*)", build.name) for build in installed)
    names = {part + match.group(1) for match in found if match for part in ("linux-", "linux-image-", "linux-headers-")}
    return modules + [build for build in installed if build.name in names] if modules else []


def must_match(build: Build, stack: Dict[str, Any]) -> bool:
    """Returns whether a build must have the driver's version."""
    if build.name in stack["install"]:
        return not stack["install"][build.name]
    return name_matches(build.name, _AT_THE_DRIVERS_VERSION) and is_member(build, stack)


def is_stray(build: Build, stack: Dict[str, Any]) -> bool:
    """Returns whether a build has another version than the stack asks of it."""
    is_asked_of = build.name in stack["install"] or must_match(build, stack)
    return is_asked_of and as_asked(build, stack) != asked_of(build.name, stack)


def is_installed(stack: Dict[str, Any], installed: List[Build]) -> bool:
    names = {build.name for build in installed}
    return names.issuperset(stack["install"]) and not any(is_stray(build, stack) for build in installed)
