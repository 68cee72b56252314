"""The model of imaging.yaml."""

from typing import Annotated

from pydantic import Field

from lifecycle.site.fields import Duration, EmptyIsMapping, KeyLine, Model, Name, OneOrMany
from lifecycle.site.node_fields import Selector
from lifecycle.stages.imaging.packages.model import PackageStack
from lifecycle.stages.imaging.slots.model import Deploy, DiskHints, DisposablePath, Image, Serve, Transfers

NAME = "imaging"


class ImagingFile(Model):
    dispensable = ("slot_size_mib", "boot_within", "power_on_every", "transfers", "transfers/*")

    nodes: dict[Selector, Name]
    images: Annotated[dict[Name, Image], EmptyIsMapping] = {}
    packages: Annotated[dict[Name, PackageStack], EmptyIsMapping] = {}
    deploy: Deploy | None = None
    serve: Serve | None = None
    signed_by: KeyLine | None = None
    disk: DiskHints | None = None
    disks: Annotated[dict[Selector, DiskHints], EmptyIsMapping] = {}
    disposable: Annotated[list[DisposablePath], OneOrMany] = []
    slot_size_mib: Annotated[int, Field(ge=16)] = 32_768
    boot_within: Duration = 1200
    power_on_every: Duration = 5
    transfers: Transfers = Transfers()
