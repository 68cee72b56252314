"""Builds the resource for a mount, declared or found."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from lifecycle.node.mounts.matching import Spec, spec_text
from lifecycle.node.mounts.table import mount_drop_in_text
from lifecycle.sdk.document import Disruption, Fields, Resource

NAME = "mounts"
Lines = list[list[Any]]
"""Lines of fstab: each one's number, if it has had one, and its bytes in base64."""

_NO_LINE = "(no line)"


def mount_resource(path: str, spec: Spec | None, lines: Lines, drop_ins: Mapping[str, str], **payload: Any) -> Resource:
    """Returns the resource for a mount. Without `spec`, nothing is mounted. Unmounting needs a drain."""
    fields = (
        {"mounted": spec is not None} | ({"as": spec_text(spec)} if spec else {}) | {"at_boot": at_boot_text(lines)}
    )
    return Resource(
        fields | required_by_field(path, drop_ins),
        # As JSON, since a file that was edited need not be valid Unicode.
        {"spec": spec, "lines": lines, "drop_ins": json.dumps(drop_ins), **payload},
        disruption=Disruption.DRAIN,
        updatable_in_place=("at_boot", "required_by", "mounted") if spec else ("at_boot", "required_by"),
    )


def required_by_field(path: str, drop_ins: Mapping[str, str]) -> Fields:
    """Returns the field that names the services which wait for the mount, if any do."""
    names = [
        service if text == mount_drop_in_text(path) else f"{service} (edited, {zlib.crc32(ascii(text).encode()):08x})"
        for service, text in sorted(drop_ins.items())
    ]
    return {"required_by": ", ".join(names)} if names else {}


def line_texts(lines: Lines) -> list[str]:
    return [base64.b64decode(line).decode(errors="replace") for _, line in lines]


def at_boot_text(lines: Lines) -> str:
    """Returns a mount's lines in fstab as the text that is compared and shown."""
    return "; ".join(" ".join(text.split()) for text in line_texts(lines)) or _NO_LINE
