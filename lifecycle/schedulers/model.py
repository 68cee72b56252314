"""The keys of a tenant in scheduling.yaml that every scheduler reads."""

from typing import Annotated

from pydantic import Field

from lifecycle.site.fields import EmptyIsMapping, Line, Model, OneOrMany, matching
from lifecycle.site.node_fields import Selector

SCHEDULING = "scheduling"
MigProfile = Annotated[str, matching(r"\dg\.\d+gb([+-][a-z.]+)?", "a MIG profile", "Write it like 1g.10gb.")]
Count = Annotated[int, Field(ge=0, le=10**7)]


class BaseTenant(Model):
    nodes: Selector
    """The tenant's pool. The tenant exists in each scheduler that has some of these nodes."""
    gpus: Count
    """How many whole GPUs it may use at once."""
    mig: Annotated[dict[MigProfile, Count], EmptyIsMapping] = {}
    """How many MIG instances of each profile it may use at once. It may use no other profile."""
    members: Annotated[list[Line], OneOrMany] = []
    priority: Annotated[int, Field(ge=0, le=10**9)] = 0
