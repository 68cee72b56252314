"""Says whether the kernel that a node boots next has the driver's module. It only reads."""

import os
import re
from typing import Any, Dict, List, Optional

from lifecycle.node.boot.next_kernel import kernel_of_next_boot
from lifecycle.node.reading import has_program, output_of, text_of

# Debian calls it nvidia-current, or after its branch.
_MODULE_FILE = r"(nvidia(-current|-tesla(-\d+)?)?(-open)?)\.ko(\.\w+)?"
_SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def next_kernel() -> Optional[str]:
    return kernel_of_next_boot(check=False)


def check_next_kernel(_: Any) -> Dict[str, Optional[str]]:
    """Checks a reboot that is not meant to change the driver."""
    is_at_risk = os.path.isdir("/sys/module/nvidia") and next_kernel() != os.uname().release
    return {"why": why_no_driver_after_reboot(None) if is_at_risk else None}


def why_no_driver_after_reboot(driver: Optional[str]) -> Optional[str]:
    """Returns why the next kernel would not load that version of the driver. None stands for any version."""
    kernel = next_kernel()
    if kernel is None:
        return None
    files = [os.path.join(folder, name) for folder, _, names in os.walk("/lib/modules/" + kernel) for name in names]
    modules = [path for path in files if re.fullmatch(_MODULE_FILE, os.path.basename(path)) and os.path.exists(path)]
    prefix = "the next kernel, " + kernel + ", has "
    if not modules:
        return prefix + "no NVIDIA module"
    name = os.path.basename(modules[0]).partition(".")[0]
    # The name is tried first, since it gives the module that modprobe would load.
    module = next((candidate for candidate in (name, *modules) if _module_info(kernel, candidate, "version")), None)
    if module is None:
        return prefix + "an NVIDIA module whose version cannot be read" if has_program("modinfo") else None
    version = _module_info(kernel, module, "version")
    if driver and _numbers_in(version) != _numbers_in(driver):
        return prefix + "the NVIDIA module " + version + ", not " + driver
    if (text_of(_SECURE_BOOT) or "").endswith("\x01") and not _module_info(kernel, module, "signer"):
        return prefix + "an unsigned NVIDIA module, which Secure Boot would not load"
    return None


def _module_info(kernel: str, module: str, field: str) -> str:
    return output_of(["modinfo", "-k", kernel, "-F", field, module], False).strip() if has_program("modinfo") else ""


def _numbers_in(release: str) -> List[int]:
    return list(map(int, re.findall(r"\d+", release)))
