"""Says whether the kernel that a node boots next has the driver's module. It only reads. Standard library only."""

import glob
import os
import re
import shutil
from typing import Any, Dict, List, Optional

from lifecycle.kinds.probe import output_of, text_of

# Debian calls it nvidia-current, or after its branch.
_MODULE_FILE = r"(nvidia(-current|-tesla(-\d+)?)?(-open)?)\.ko(\.\w+)?"
_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def next_kernel() -> Optional[str]:
    """Returns its release, or None if the node has no kernel of its own, as in a container."""
    running = os.uname().release
    releases = sorted((each[len("/boot/vmlinuz-") :] for each in glob.glob("/boot/vmlinuz-*")), key=_numbers_in)
    releases = [each for each in releases if "rescue" not in each]
    if not releases:
        return running if os.path.isdir("/lib/modules/" + running) else None
    entry = _default_entry()
    if entry in ("", "0"):
        return releases[-1]
    # An entry that is chosen by its position is taken to be the one that was booted last.
    return max((each for each in releases if each in entry), key=len, default=running)


def check_next_kernel(_: Any) -> Dict[str, Optional[str]]:
    """For a reboot that is not meant to change the driver."""
    is_at_risk = os.path.isdir("/sys/module/nvidia") and next_kernel() != os.uname().release
    return {"why": why_no_driver_after_reboot(None) if is_at_risk else None}


def why_no_driver_after_reboot(driver: Optional[str]) -> Optional[str]:
    """Returns why the next kernel would not load that version of the driver, or with None any."""
    kernel = next_kernel()
    if kernel is None:
        return None
    files = [os.path.join(at, name) for at, _, names in os.walk("/lib/modules/" + kernel) for name in names]
    modules = [it for it in files if re.fullmatch(_MODULE_FILE, os.path.basename(it)) and os.path.exists(it)]
    lacks = "the next kernel, " + kernel + ", has "
    if not modules:
        return lacks + "no NVIDIA module"
    name = os.path.basename(modules[0]).partition(".")[0]
    # By name first, for the one that modprobe would take.
    module = next((each for each in (name, *modules) if _module_info(kernel, each, "version")), None)
    if module is None:
        return lacks + "an NVIDIA module whose version cannot be read" if shutil.which("modinfo") else None
    version = _module_info(kernel, module, "version")
    if driver and _numbers_in(version) != _numbers_in(driver):
        return lacks + "the NVIDIA module " + version + ", not " + driver
    if (text_of(_SECURE_BOOT) or "").endswith("\x01") and not _module_info(kernel, module, "signer"):
        return lacks + "an unsigned NVIDIA module, which Secure Boot would not load"
    return None


def _module_info(kernel: str, module: str, field: str) -> str:
    return output_of(["modinfo", "-k", kernel, "-F", field, module], False).strip() if shutil.which("modinfo") else ""


def _numbers_in(release: str) -> List[int]:
    return list(map(int, re.findall(r"\d+", release)))


def _default_entry() -> str:
    if shutil.which("grubby"):
        return output_of(["grubby", "--default-kernel"], check=False).strip()
    saved = dict(re.findall(r"(?m)^(\w+)=(.*)$", text_of("/boot/grub/grubenv") or ""))
    defaults = re.findall(r'(?m)^\s*set default="(.*)"$', text_of("/boot/grub/grub.cfg") or "")
    default = defaults[-1] if defaults else ""
    return str(saved.get("next_entry") or (saved.get("saved_entry", "") if "saved_entry" in default else default))
