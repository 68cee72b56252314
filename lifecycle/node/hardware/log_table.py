"""The severity of each kernel message, for scans, acceptance tests and Slurm's health check.

NVIDIA's catalogue gives each Xid an action and no severity, so the action decides.
"""

from typing import Dict, Iterable, NamedTuple, Tuple

from lifecycle.node.hardware.tools import BUS

FATAL, WARN, IGNORE, UNLISTED = "fatal", "warn", "ignore", "unlisted"

Grade = Tuple[str, str]
"""A severity, and what the message means or calls for."""

NOT_LISTED = (UNLISTED, "unlisted")
RESET = (FATAL, "reset the GPU")
NO_ACTION = (IGNORE, "no immediate action")


def _by_code(classes: Dict[Grade, Iterable[int]]) -> Dict[int, Grade]:
    return {code: grade for grade, codes in classes.items() for code in codes}


_OF_COMMANDS = (8, 11, 13, 25, 31, 32, 69, 80, 94)
_OF_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_OF_VIDEO_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)

# Codes that no GPU since the A100 logs are left out, except for 61.
XIDS = _by_code(
    {
        (FATAL, "restart the machine"): (79, 151, 167, 173),
        RESET: (46, 61, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 159, 169, 175),
        (FATAL, "needs service"): (48, 54, 74, 144, 145, 146, 149, 150),
        (WARN, "have it looked at"): (38, 44, 78, 142, 147, 148, 157, 161, 163, 164, 165, 166, 168, 170, 171, 172, 176),
        (IGNORE, "restart the application"): _OF_COMMANDS + _OF_COPY_ENGINES + _OF_VIDEO_ENGINES,
        NO_ACTION: (14, 37, 43, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 160, 162, 174),
        (IGNORE, "follows another Xid"): (45, 154),
    }
)
OFF_THE_BUS = 79
# NVLink 5 errors state their own severity, which takes precedence over that of their code.
GRADED_XIDS = range(144, 151)
XID_GRADES = {"fatal": RESET, "nonfatal": NO_ACTION}
# This Xid names the recovery action that the driver asks for. Any action but `None` is fatal.
RECOVERY_XID = 154

# An NVSwitch states the severity of most errors. For these it states none, or a lower one than its manual does.
SXIDS = _by_code(
    {
        (FATAL, "restart the machine"): (10003, 10006, 10007, 10009, 12020, 19084, 22003, 22011, *range(23001, 23018)),
        (WARN, "check the cooling"): (10004,),
        (WARN, "check the link's connectors"): (20012,),
        NO_ACTION: (10005,),
    }
)
SXID_GRADES = {"fatal": (FATAL, "fatal"), "non-fatal": (IGNORE, "non-fatal"), "correctable": (IGNORE, "correctable")}


class Message(NamedTuple):
    """A kernel message without a code. Its pattern may capture the device, and is fastest if it begins with text."""

    severity: str
    part: str
    meaning: str
    pattern: str


_NIC = f"mlx5_core ({BUS})"
_UNCORRECTED = r": (?:AER: )?PCIe Bus Error: severity=Uncorrect\w+ "
# Not loop, network or optical devices: jobs and the BMC attach those, and break them with no harm to the node.
_DISK = r"((?:md|nvme|dm-|sd|vd)\w+)"
# XFS words a shutdown that was asked for as an I/O error, and only its flag 0x4 tells the two apart.
_XFS_FAILED = r"(?!User initiated|.*\(0x\w*[4-7c-f]\) detected at).*Shutting down filesystem"

MESSAGES = {
    "gpu-start-failed": Message(WARN, "GPU", "the driver could not start it", f"NVRM: GPU ({BUS}): RmInitAdapter fail"),
    "nvlink-detection-failed": Message(
        FATAL,
        "GPU driver",
        "it cannot find its NVLinks; restart the machine",
        r"NVRM: (?:GPU\d+ )?knvlink\w+: (?:Failed to update Rx Detect Link mask|Getting \S+ postRxDetLinkMask failed)",
    ),
    "uvm-failed": Message(
        FATAL, "GPU driver", "unified memory has failed; restart the machine", "uvm encountered global fatal error"
    ),
    "peer-memory": Message(IGNORE, "GPU driver", "nvidia-peermem lost a context", "ERROR detected invalid context"),
    "multicast-failed": Message(
        WARN, "Fabric Manager", "it lost track of a GPU", r"failed to find the GPU handle(?= \d+ in the multicast team)"
    ),
    "nic-failed": Message(
        FATAL, "NIC", "the driver could not recover it", _NIC + ".* health recovery (?:failed|flow aborted)"
    ),
    "nic-firmware": Message(
        WARN, "NIC", "its firmware stopped", _NIC + r".* (?:Fatal error \d+ detected|device's health compromised)"
    ),
    "nic-module-hot": Message(WARN, "NIC", "a transceiver overheated", _NIC + ".* Port module event.*High Temperature"),
    "nic-power": Message(IGNORE, "NIC", "its slot offers little power", _NIC + ".* Detected insufficient power"),
    "pcie-fatal": Message(
        FATAL,
        "PCIe",
        "the link of a GPU, NVSwitch or NIC failed",
        rf"(?:nvidia|nvidia-nvswitch|mlx5_core) ({BUS}){_UNCORRECTED}\(Fatal\)",
    ),
    "pcie-error": Message(
        WARN,
        "PCIe",
        "an uncorrectable error",
        rf" (?<!nvidia )(?<!nvswitch )(?<!mlx5_core )({BUS}){_UNCORRECTED}\(Fatal\)",
    ),
    "pcie-transfer-lost": Message(WARN, "PCIe", "a transfer was lost", rf" ({BUS}){_UNCORRECTED}\(Non-Fatal\)"),
    "memory-uncorrectable": Message(FATAL, "Memory", "an uncorrectable error", r"EDAC (MC\d+): \d+ UE "),
    "memory-corrupt": Message(FATAL, "Memory", "a process read corrupt data", "Uncorrected hardware memory error"),
    "memory-page-lost": Message(WARN, "Memory", "a page was taken out of use", r": recovery action for [\w -]+ page: "),
    "platform-error": Message(
        WARN, "Platform", "firmware reported an error", r"Hardware Error\]: event severity: (?:fatal|recoverable)"
    ),
    "raid-failed": Message(FATAL, "Disk", "its array failed", r"Disk failure on ([\w-]+) detected, failing array"),
    "filesystem-stopped": Message(
        FATAL,
        "Disk",
        "its filesystem stopped after errors",
        rf"\((?:device )?{_DISK}(?::? state \w+)?\): "
        rf"(?:Remounting filesystem read-only|forced readonly|Filesystem has been shut down due to|{_XFS_FAILED})",
    ),
    # ext4 logs the same when its device vanishes as when it is asked to stop without flushing its journal.
    "filesystem-shutdown": Message(
        WARN, "Disk", "it was removed, or its filesystem was told to stop", rf"\({_DISK}\): shut down requested \(2\)"
    ),
    "nvme-failed": Message(FATAL, "Disk", "the driver gave it up", r"nvme (nvme\d+): Disabling device after reset"),
    "nvme-reset": Message(WARN, "Disk", "it was reset", r"nvme (nvme\d+): I/O .* timeout, reset controller"),
    "nvme-unreachable": Message(WARN, "Disk", "no path to it was left", r"block (nvme\w+): no available path - fail"),
    "disk-error": Message(WARN, "Disk", "a read or write failed", f"Buffer I/O error on dev {_DISK}"),
    "superblock-error": Message(WARN, "Disk", "a write failed", rf"\({_DISK}\): I/O error while writing superblock"),
    "soft-lockup": Message(IGNORE, "Kernel", "a processor was stuck for a while", "soft lockup - CPU"),
    "hung-task": Message(IGNORE, "Kernel", "a process was blocked for minutes", " blocked for more than "),
    "nfs-timeout": Message(IGNORE, "NFS", "the server did not answer", r"nfs: server ([\w.:-]+) not responding"),
}
