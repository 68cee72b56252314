"""The model of design.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lifecycle.review.design.quantities import Number, Power, Rate, Share, Size
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, Name, OneOrMany
from lifecycle.site.node_fields import Selector

_Count = Annotated[int, Field(ge=1, le=10**9)]
Isolation = Literal["none", "policy", "hard"]


class Workload(Model):
    collective: Literal["all-reduce", "all-to-all", "inference"] = "all-reduce"
    parameters: Number | None = None
    active_parameters: Number | None = None
    bytes_per_parameter: Number = 2
    layers: _Count | None = None
    hidden: _Count | None = None
    context: Number = 8192
    tokens_per_gpu: Number = 8192
    tensor_parallel: _Count = 1
    pipeline_parallel: _Count = 1
    sharding: Literal["none", "optimizer", "full"] = "optimizer"
    experts_per_token: _Count = 2
    batch: _Count = 32
    kv_width: _Count | None = None
    efficiency: Share = 0.4
    communication: Share = 1
    """How long the network may take, as a share of the GPU's time."""
    placement: Literal["packed", "scattered"] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({value is None for value in (self.parameters, self.layers, self.hidden)}) > 1:
            raise ProblemError("`parameters`, `layers` and `hidden` go together", "Give all three, or none.")
        if (self.active_parameters or 0) > (self.parameters or 0):
            raise ProblemError("`active_parameters` is more than `parameters`", "Lower it, or leave it out.")
        return self


class Supplies(Model):
    count: _Count
    needed: _Count


class Equipment(Model):
    """Data-sheet figures for some nodes or switches."""

    power: Power | None = None
    supplies: Supplies | None = None
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None
    gpu: Line | None = None
    tflops: Number | None = None
    gpu_memory: Size | None = None
    memory_bandwidth: Rate | None = None
    nvlink: Rate | None = None
    """The rate in one direction."""
    network: Rate | None = None
    """The total rate of a node's rails, for a site whose fabric.yaml does not give it."""


class Facility(Model):
    rack: Power | None = None
    row: Power | None = None
    rows: Annotated[dict[Name, Annotated[list[Line], OneOrMany]], EmptyIsMapping] = {}
    feeds: Annotated[int, Field(ge=1, le=16)] = 2
    feed: Power | None = None
    cooling: Literal["air", "rear-door", "liquid"] | None = None
    cooling_per_rack: Power | None = None
    optic: Power | None = None


class Failure(Model):
    max_loss: Share = 0.25
    controllers: Selector | None = None


class Storage(Model):
    read: Rate | None = None
    write: Rate | None = None
    metadata: Number | None = None
    per_node: Rate | None = None
    ingest: Rate | None = None
    sample: Size | None = None
    samples_per_gpu: Number | None = None
    samples_per_file: Number = 1
    checkpoint: Size | None = None
    checkpoint_every: Duration = 3600
    checkpoint_share: Share = 0.05
    restart_within: Duration = 600


class Tenancy(Model):
    require: Isolation = "hard"
    storage: Isolation | None = None
    identity: Isolation | None = None


class Waiver(Model):
    """Accepts a rule's findings, for all subjects or for those in `only`."""

    reason: Line
    only: Annotated[list[Line], OneOrMany] = []

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"reason": text}

    @model_validator(mode="after")
    def _has_a_reason(self) -> Self:
        if self.reason.strip().lower() in ("", "true", "yes", "false", "no"):
            raise ProblemError("a waiver needs a reason", "Say why the finding is accepted.")
        return self


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) and value else [value]


class DesignFile(Model):
    workload: Workload = Workload()
    equipment: Annotated[dict[str, Equipment], EmptyIsMapping] = {}
    facility: Facility = Facility()
    failure: Failure = Failure()
    storage: Storage = Storage()
    tenancy: Tenancy = Tenancy()
    waive: Annotated[dict[Line, Annotated[list[Waiver], BeforeValidator(_as_list)]], EmptyIsMapping] = {}
