"""Tells how a node boots, and whether it can try new arguments and modules for one boot. It only reads."""

import os
from typing import Optional

from lifecycle.node.reading import has_program, output_of

GRUB_MENU = "/boot/grub/grub.cfg"
FALLBACK_FILE = "/boot/grub/custom.cfg"
FALLBACK_HEADING = "# Managed by lifecycle, until a boot with new kernel arguments is confirmed.\n"
FELL_BACK = "lifecycle.fell_back=1"
EARLIER_MODULES_UNIT = "/etc/systemd/system/lifecycle-earlier-modules.service"
"""Puts the modules' files back in a fallback boot. It exists from the start of their change until that is confirmed."""
_LOADER_INFO = "/sys/firmware/efi/efivars/LoaderInfo-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"
_NO_TRIAL_WITH = {
    "grubby": "grubby changes every entry for good",
    "image": "the node boots from an entry that imaging writes",
    None: "GRUB did not start the node",
}


def boot_file_text(path: str) -> str:
    if not os.path.exists(path):
        return ""
    with open(path, errors="surrogateescape") as stream:
        return stream.read()


def boot_loader() -> Optional[str]:
    """Returns `grub` for GRUB with update-grub, `grubby`, `image` for a node in slots, or None for any other."""
    if os.path.exists("/etc/lifecycle/image.json"):
        return "image"
    # GRUB's files may be left over from before another loader took its place.
    started_by = (boot_file_text(_LOADER_INFO) or "GRUB").replace("\0", "")
    if "GRUB" not in started_by or " BOOT_IMAGE=" not in " " + boot_file_text("/proc/cmdline"):
        return None
    if has_program("update-grub") and os.path.exists(GRUB_MENU):
        return "grub"
    return "grubby" if has_program("grubby") else None


def is_boot_read_only() -> bool:
    return os.path.isdir("/boot") and bool(os.statvfs("/boot").f_flag & os.ST_RDONLY)


def has_fallback() -> bool:
    return boot_file_text(FALLBACK_FILE).startswith(FALLBACK_HEADING)


def why_no_trial() -> Optional[str]:
    """Returns why this node cannot do a trial boot, or None if it can."""
    loader, menu = boot_loader(), boot_file_text(GRUB_MENU)
    if loader in _NO_TRIAL_WITH:
        return _NO_TRIAL_WITH[loader]
    if os.path.exists(FALLBACK_FILE) and not has_fallback():
        return FALLBACK_FILE + " is in use"
    if "custom.cfg" not in menu or "load_env" not in menu:
        return "grub.cfg does not read custom.cfg and grubenv"
    layers = output_of(["grub-probe", "--target=abstraction", GRUB_MENU]).split()
    layers += {"btrfs", "zfs"}.intersection(output_of(["grub-probe", "--target=fs", GRUB_MENU]).split())
    return "GRUB cannot count a try on " + layers[-1] if layers else None
