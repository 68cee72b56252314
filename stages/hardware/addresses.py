"""The names of the stage's resources."""

from lifecycle.stages.hardware.server import PartKind

NAME = "hardware"
SERVER, FIRMWARE, BIOS = "server", "firmware", "bios"
SYSTEM, SERIALS = (SERVER, "system"), (SERVER, "serials")
PARTS_OF: dict[str, PartKind] = {
    "cpus": "cpus",
    "memory": "dimms",
    "gpus": "gpus",
    "nics": "nics",
    "drives": "drives",
    "power_supplies": "power_supplies",
}
"""Maps the key of a `server` resource to the kind of part that it checks."""
