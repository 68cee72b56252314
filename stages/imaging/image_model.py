"""The parts of imaging.yaml that are about images and disks."""

from ipaddress import ip_address
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import KeyLine, Line, Model, matching
from lifecycle.site.model import Port
from lifecycle.stages.imaging.versions import GpuStack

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
DiskPath = Annotated[str, matching(r"/dev/[\w./:@+-]+", "a disk", "Give a path like /dev/nvme0n1, or hints.")]
DisposablePath = Annotated[
    str,
    matching(
        r"(?!/\*+(/|$))(/(?!\.\.?(/|$))[^/\0\n]+)+",
        "a path below the root folder",
        "Write it like /scratch or /home/*/tmp, with no slash at the end.",
    ),
]


class Medium(Model):
    """A file that we serve, or a URL at which somebody else does."""

    url: Url | None = None
    file: Line | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.url and self.file:
            raise ProblemError("it has both `url` and `file`", "Keep one of them.")
        return self


class Deploy(Medium):
    """The deploy image. With neither a file nor a URL, it cannot be booted by virtual media."""

    host_key: KeyLine


class Image(Medium, GpuStack):
    sha256: Digest
    signature: Line | None = None
    os: Line | None = None
    kernel: Annotated[str, matching(r"\d[\w.+~-]*", "a kernel's release", "Give what `uname -r` prints.")] | None = None

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not (self.url or self.file):
            raise ProblemError("the image has neither `url` nor `file`", "Say where nodes get it from.")
        return self


class DiskHints(Model):
    """Describes the disk that gets the image. Exactly one of a node's disks must match all the hints."""

    path: DiskPath | None = None
    serial: Line | None = None
    model: Line | None = None
    min_gib: Annotated[float, Field(gt=0)] | None = None
    max_gib: Annotated[float, Field(gt=0)] | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"path": text}

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ProblemError("no hint says which disk is meant", "Give a serial, a model, a size or a path.")
        if self.min_gib and self.max_gib and self.min_gib > self.max_gib:
            raise ProblemError("`min_gib` is above `max_gib`", "Swap them.")
        return self


def _one_interface(text: str) -> str:
    try:
        address = ip_address(text)
    except ValueError:
        raise ProblemError(f"{text!r} is not an IP address", "Give this machine's management address.") from None
    if (getattr(address, "ipv4_mapped", None) or address).is_unspecified or address.is_multicast:
        raise ProblemError(f"{text} is not the address of one interface", "Give this machine's management address.")
    return str(address)


class Serve(Model):
    """Where this machine serves images to nodes and BMCs."""

    address: Annotated[str, AfterValidator(_one_interface)]
    port: Port = 8480

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"address": text}


class Transfers(Model):
    """Limits on image downloads. The rate is for each node."""

    at_once: Annotated[int, Field(ge=1, le=256)] = 32
    mib_per_second: Annotated[float, Field(ge=0.1)] | None = None
