"""The `dcgm_exporter` key: the unit, counters and service of NVIDIA's exporter. An entry has its unit's name."""

import csv
import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, IPvAnyAddress, model_validator

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.services.kind import UnitName, service_resource
from lifecycle.sdk.document import Document
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Settings
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, Line, matching

_FIELD = r"(?i:dcgm)_\w+"
_TYPES = ("gauge", "counter", "histogram", "summary", "label")
_UNIT = """[Unit]
Description=NVIDIA DCGM exporter
Wants=nvidia-dcgm.service network-online.target
After=nvidia-dcgm.service network-online.target

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=10

[Install]
WantedBy=multi-user.target
"""

# None of these lets through a character that means something in a unit file.
_Program = Annotated[str, matching(r"(/[\w.+-]+)+", "a plain, absolute path", "Write it like /usr/bin/dcgm-exporter.")]
_HostAndPort = Annotated[
    str, matching(r"(\w[\w.-]*|\[[\da-fA-F:]+\]):\d{1,5}", "a host and port", "Like localhost:5555.")
]
_FieldName = Annotated[str, matching(_FIELD, "a DCGM field", "Write it like DCGM_FI_DEV_GPU_TEMP.")]


class ExporterEntry(Entry):
    program: _Program = "/usr/bin/dcgm-exporter"
    address: IPvAnyAddress | None = None
    port: Annotated[int, Field(ge=1, le=65535)] = 9400
    interval: Annotated[Duration, Field(ge=0.1, le=86400)] = 30
    hostengine: _HostAndPort = ""
    counters: Annotated[dict[_FieldName, Literal["gauge", "counter", "label"]], Field(min_length=1)] = Field({})
    counters_file: Line = ""

    @classmethod
    def from_text(cls, text: str) -> Any:
        if text != "running":
            raise ProblemError(
                "an exporter goes by its unit's name, and is `running` or a mapping",
                "Write it like `dcgm_exporter: {nvidia-dcgm-exporter: {port: 9400}}`.",
            )
        return {}

    @model_validator(mode="after")
    def _has_one_list(self) -> Self:
        if self.counters and self.counters_file:
            raise ProblemError("counters and counters_file exclude one another", "Keep one of them.")
        return self

    def settings(self) -> dict[str, Any]:
        """Returns the counters as one setting, so that a node's list overrides its group's file."""
        settings = super().settings()
        if "counters_file" in settings:
            settings["counters"] = settings.pop("counters_file")
        return settings


def _counters_in_file(name: str, content: bytes) -> str:
    lines = content.decode("utf-8-sig", "replace").splitlines()
    rows = {number: line for number, line in enumerate(lines, 1) if line and not line.startswith("#")}
    suggestion = "A line is like `DCGM_FI_DEV_GPU_TEMP, gauge, GPU temperature`, with no comma in the text."
    for number, line in rows.items():
        row = [cell.strip(" ") for cell in next(csv.reader([line]))]
        if len(row) != 3 or not re.fullmatch(_FIELD, row[0]) or row[1] not in _TYPES:
            raise ProblemError(f"{name}:{number} is not a field, a metric type and a help text", suggestion)
    if not rows:
        raise ProblemError(f"{name} lists no counter", suggestion)
    return "".join(f"{line}\n" for line in lines)


def _declared_exporter(unit: str, settings: Settings, inputs: BuildInputs) -> Document:
    entry = ExporterEntry.model_construct(**{name: value for name, value in settings.items() if name != "counters"})
    host = "" if entry.address is None else f"[{entry.address}]" if entry.address.version == 6 else entry.address
    if "%" in str(host):
        raise ProblemError("the address has a zone", "Give an address without one, or leave it out.")
    command = [entry.program, f"--address={host}:{entry.port}", f"--collect-interval={round(entry.interval * 1000)}"]
    if entry.hostengine:
        command.append(f"--remote-hostengine-info={entry.hostengine}")
    files = {}
    if counters := settings.get("counters"):
        path = f"/etc/dcgm-exporter/lifecycle-{unit}.csv"
        command.append(f"--collectors={path}")
        if isinstance(counters, str):
            files[path] = _counters_in_file(counters, inputs.references.read_file(counters))
        else:
            files[path] = "".join(f"{field}, {metric_type}, {field}\n" for field, metric_type in counters.items())
    files[f"/etc/systemd/system/{unit}.service"] = _UNIT.format(command=" ".join(command))
    return {
        ("files", path): file_resource(path, text.encode(), mode="0644", restart=[unit]) for path, text in files.items()
    } | {("services", unit): service_resource(unit)}


DECLARATION = Declaration(UnitName, ExporterEntry, _declared_exporter)
