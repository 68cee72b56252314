"""Lists the packages of an installed system, and finds in them the versions that imaging.yaml names."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.programs import run
from lifecycle.stages.imaging.versions import GpuStack, clashes, numbers_of

Manifest = Mapping[str, str]

_BRANCH = r"(-\d{3})?(-server)?(-open)?"
# In each, the first pattern that finds a package decides. Transitional packages carry old versions, so the newest wins.
_DRIVER = (
    rf"nvidia-(kernel-(open-)?dkms|dkms{_BRANCH}|kernel-(source|common){_BRANCH})",
    rf"(nvidia-(driver|open|headless|headless-no-dkms)|cuda-drivers){_BRANCH}",
)
_FABRIC_MANAGER = (r"nvidia-fabricmanager(-\d{3})?",)
_CUDA = (r"cuda-(toolkit|runtime|cudart)-\d+-\d+|nvidia-cuda-toolkit|libcudart\d+(\.\d+)?",)
_RDMA = ("doca-ofed", "mlnx-ofed-kernel-dkms", "mlnx-ofed-kernel-modules", "rdma-core")
_FULL_VERSION = r"\d{3,4}(\.\d{1,4}){1,2}"


def read_manifest(root: Path) -> dict[str, str]:
    listing = run(
        *("dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show"),
        r"--showformat=${db:Status-Status} ${Package} ${Version}\n",
        purpose="list the image's packages",
    )
    rows = (line.split() for line in listing.splitlines() if line.startswith("installed "))
    return {name: version for _, name, version in sorted(rows)}


def manifest_text(manifest: Manifest) -> str:
    return "".join(f"{name}\t{version}\n" for name, version in manifest.items())


def gpu_stack(manifest: Manifest) -> GpuStack:
    """Returns the versions of the GPU software. Raises LifecycleError if they cannot work together."""
    stack = GpuStack(
        driver=_newest(manifest, _DRIVER, _FULL_VERSION),
        cuda=_newest(manifest, _CUDA, r"\d{1,2}\.\d{1,2}"),
        fabric_manager=_newest(manifest, _FABRIC_MANAGER, _FULL_VERSION),
        rdma=next((f"{name} {manifest[name]}" for name in _RDMA if name in manifest), None),
    )
    if causes := [clash.cause for clash in clashes(stack)]:
        remedy = "Give the versions in the recipe's `packages`, as NAME=VERSION."
        raise LifecycleError(f"the packages that were installed cannot work together: {'; '.join(causes)}. {remedy}")
    return stack


def _newest(manifest: Manifest, names: tuple[str, ...], version: str) -> str | None:
    for pattern in names:
        versions = (text for name, text in manifest.items() if re.fullmatch(pattern, name))
        if found := [match[1] for text in versions if (match := re.match(rf"(?:\d+:)?({version})(?!\d)", text))]:
            return max(found, key=numbers_of)
    return None


def kernel_of(root: Path) -> str:
    """Returns the release of the newest kernel, which is the one that a slot boots."""
    releases = [path.name.removeprefix("vmlinuz-") for path in root.glob("boot/vmlinuz-*")]
    if not releases:
        raise LifecycleError("the image has no kernel in /boot; check `kernel` in the recipe")
    return max(releases, key=lambda release: [int(part) for part in re.findall(r"\d+", release)])


def has_driver_module(root: Path, kernel: str) -> bool:
    return any(root.glob(f"usr/lib/modules/{kernel}/**/nvidia*-uvm.ko*"))


def os_of(root: Path) -> str:
    lines = (root / "usr/lib/os-release").read_text().splitlines()
    fields = dict(word.partition("=")[::2] for line in lines for word in shlex.split(line, comments=True))
    return f"{fields['ID']} {fields.get('VERSION_ID') or fields['VERSION_CODENAME']}"
