"""The names and values in the resources of kernel arguments."""

import re
from collections.abc import Iterable

from lifecycle.node.kernel_args.read import kernel_argument_name

NAME = "kernel_args"
ABSENT = "absent"
# A node needs these to find its root file system and start, or the boot loader writes them itself.
PROTECTED = re.compile(
    r"root|root(flags|fstype)|nfsroot|ro|rw|(rd)?init|(no)?initrd|BOOT_IMAGE|boot|ostree|cryptdevice|break"
    r"|rd\.(lvm|luks|md|dm|break)(\..*)?|(rd\.)?systemd\.unit|single|emergency|rescue|[sS1]"
)


def argument_text(words: Iterable[str]) -> str:
    """Returns the occurrences of one argument as the text that is compared and shown."""
    parts = (word.partition("=") for word in words)
    return " ".join(kernel_argument_name(name) + equals + value for name, equals, value in parts) or ABSENT
