"""The `in_band` key of a profile."""

import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lifecycle.node.hardware.log_table import FATAL, IGNORE, MESSAGES, UNLISTED, WARN
from lifecycle.sdk.document import Document, Resource
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, OneOrMany, matching

KIND = "node"
DEFAULT_TIMEOUT = 30.0

Count = Annotated[int, Field(ge=0)]
Codes = Annotated[list[Annotated[int, Field(ge=1)]], OneOrMany]
# A value that was pasted from a data sheet can contain no-break spaces.
Label = Annotated[Line, AfterValidator(lambda text: " ".join(unicodedata.normalize("NFC", text).split()))]
Version = Annotated[str, matching(r"\d+(\.\d+){0,3}", "a driver's version", "Write it like 580.105.08, or 580.")]
Severity = Literal["fatal", "warn", "ignore"]


def defaults_if_true(text: str) -> dict[str, Any]:
    """Returns an empty mapping for `true`, so that all defaults apply. Raises ProblemError for any other text."""
    if text.lower() not in ("true", "yes", "on"):
        raise ProblemError(f"{text!r} is neither `true` nor a mapping", "Write `true`, give keys, or leave it out.")
    return {}


def _width(value: Any) -> int:
    lanes = str(value).strip("x")
    if lanes not in ("1", "2", "4", "8", "16", "32"):
        raise ProblemError(f"{value!r} is not the width of a PCIe link", "Write it like 16 or x8.")
    return int(lanes)


def _known_message(name: str) -> str:
    if name not in MESSAGES:
        raise ProblemError(f"no kernel message is named {name!r}", suggest(name, MESSAGES))
    return name


class Xids(Model):
    """Overrides the default severity of Xid codes."""

    fatal: Codes = []
    warn: Codes = []
    ignore: Codes = []
    unlisted: Severity = "warn"

    @model_validator(mode="after")
    def _one_class_each(self) -> Self:
        codes = [*set(self.fatal), *set(self.warn), *set(self.ignore)]
        if twice := sorted({code for code in codes if codes.count(code) > 1}):
            raise ProblemError(f"Xid {twice[0]} is in two classes", "Keep it in one of fatal, warn and ignore.")
        return self


class RdmaPorts(Model):
    """The RDMA ports that must be active."""

    count: Count
    rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The minimum rate, in Gb/s."""
    link_layer: Annotated[Literal["infiniband", "ethernet"], BeforeValidator(lambda v: str(v).lower())] | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"count": text}


class InBand(Model):
    """The in-band checks of a profile. A stated value must be readable, while a default is skipped on N/A."""

    gpus: Count | None = None
    gpu_model: Annotated[list[Label], OneOrMany] = []
    driver: Annotated[list[Version], OneOrMany] = []
    vbios: Annotated[list[Label], OneOrMany] = []
    pcie_width: Annotated[int, BeforeValidator(_width)] | None = None
    nvlinks: Count | None = None
    fabric_manager: bool | None = None
    rdma_ports: RdmaPorts | None = None
    max_ecc_errors: Count | None = None
    max_lifetime_ecc_errors: Count | None = None
    max_remapped_rows: Count | None = None
    max_retired_pages: Count | None = None
    xids: Xids | None = None
    kernel_messages: Annotated[dict[Annotated[str, AfterValidator(_known_message)], Severity], EmptyIsMapping] = {}
    timeout: Duration = DEFAULT_TIMEOUT

    @property
    def severities(self) -> dict[str, str]:
        """The profile's severities of Xids and kernel messages, in the form that `faults_among` takes."""
        xids = self.xids or Xids()
        classes = {FATAL: xids.fatal, WARN: xids.warn, IGNORE: xids.ignore}
        by_code = {str(code): severity for severity, codes in classes.items() for code in codes}
        return {UNLISTED: xids.unlisted, **by_code, **self.kernel_messages}

    @classmethod
    def from_text(cls, text: str) -> Any:
        return defaults_if_true(text)


def resources(in_band: InBand, default_gpus: int | None, *, tracks_serials: bool = True) -> Document:
    """Returns the read-only resources that stand for a profile's in-band checks."""
    rules = in_band.model_copy(update={"gpus": default_gpus}) if in_band.gpus is None else in_band
    has_gpus = rules.gpus != 0
    checked = {
        "gpus": True,
        "driver": has_gpus and bool(rules.driver or rules.vbios),
        "nvlink": has_gpus and rules.nvlinks != 0,
        "xids": has_gpus,
        "kernel_log": True,
        "fabric_manager": has_gpus and rules.fabric_manager is not False,
        "rdma": rules.rdma_ports is not None,
    }
    payload = {"rules": rules.model_dump_json(exclude_defaults=True), "tracks_serials": tracks_serials}
    resource = Resource({"health": "OK"}, payload, writable=False, needs_running_os=True)
    return {(KIND, part): resource for part, is_checked in checked.items() if is_checked}
