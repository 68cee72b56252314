"""The model of imaging.yaml."""

from typing import Annotated

from pydantic import Field

from lifecycle.site.fields import Duration, KeyLine, Model, Name, matching
from lifecycle.site.node_fields import Selector

DIGEST_PATTERN = r"[0-9a-fA-F]{64}"

Url = Annotated[str, matching(r"https?://[^\s@/]+/\S+", "an HTTP or HTTPS URL", "Give the URL, with no login in it.")]
Digest = Annotated[
    str,
    matching(
        DIGEST_PATTERN + r"|env:[A-Za-z_]\w*|file:[^\0]+",
        "a SHA-256 digest",
        "Give the 64 hex digits that `sha256sum` prints for the uncompressed image.",
    ),
]


class Deploy(Model):
    url: Url
    host_key: KeyLine


class Image(Model):
    url: Url
    sha256: Digest


class ImagingFile(Model):
    dispensable = ("slot_size_mib", "boot_within")

    deploy: Deploy
    images: dict[Name, Image]
    nodes: dict[Selector, Name]
    disk: Annotated[str, matching(r"/dev/[\w./:@+-]+", "a disk", "Give a path like /dev/nvme0n1.")]
    slot_size_mib: Annotated[int, Field(ge=16)] = 32_768
    boot_within: Duration = 1200
