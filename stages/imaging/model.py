"""The model of imaging.yaml."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, EmptyIsMapping, KeyLine, Model, Name, OneOrMany
from lifecycle.site.node_fields import Selector
from lifecycle.stages.imaging.image_model import Deploy, DiskHints, DisposablePath, Image, Serve, Transfers
from lifecycle.stages.imaging.stack_model import PackageStack

NAME = "imaging"


def _methods_by_name(value: Any) -> Any:
    """Accepts a name, or a list of names, for methods that have no settings."""
    if not value:
        raise ProblemError("`methods` names no imaging method", "Name one, or remove the key to use virtual-media.")
    names = [value] if isinstance(value, str) else value
    return dict.fromkeys(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else value


class ImagingFile(Model):
    dispensable = ("methods", "methods/*", "slot_size_mib", "boot_within", "power_on_every", "transfers", "transfers/*")

    nodes: dict[Selector, Name]
    images: Annotated[dict[Name, Image], EmptyIsMapping] = {}
    packages: Annotated[dict[Name, PackageStack], EmptyIsMapping] = {}
    deploy: Deploy | None = None
    methods: Annotated[dict[Name, Any], BeforeValidator(_methods_by_name)] = {"virtual-media": None}
    """The imaging methods in order of preference, each with its settings."""
    serve: Serve | None = None
    signed_by: KeyLine | None = None
    disk: DiskHints | None = None
    disks: Annotated[dict[Selector, DiskHints], EmptyIsMapping] = {}
    disposable: Annotated[list[DisposablePath], OneOrMany] = []
    slot_size_mib: Annotated[int, Field(ge=16)] = 32_768
    boot_within: Duration = 1200
    power_on_every: Duration = 5
    transfers: Transfers = Transfers()
