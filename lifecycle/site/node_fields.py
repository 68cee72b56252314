"""Field types that name a site's nodes. They are checked even if the rest of the file has errors."""

from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from lifecycle.site.diagnostics import UnknownNameError, suggest
from lifecycle.site.fields import Name
from lifecycle.site.selectors import DeviceSet


def _selector(selector: str, info: ValidationInfo) -> str:
    if isinstance(info.context, DeviceSet):
        info.context.select(selector)
    return selector


def _node_name(name: str, info: ValidationInfo) -> str:
    if isinstance(info.context, DeviceSet) and name not in info.context.nodes:
        raise UnknownNameError(f"{name!r} is not a node", suggest(name, info.context.nodes))
    return name


Selector = Annotated[str, AfterValidator(_selector)]
NodeName = Annotated[Name, AfterValidator(_node_name)]
