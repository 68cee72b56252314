"""GPUs as the node's driver sees them."""

from typing import Any
from xml.etree import ElementTree

from lifecycle.access.transport import Completed
from lifecycle.errors import TargetError

QUERY = ("timeout", "--kill-after=2", "30", "nvidia-smi", "-q", "-x")
_FIELDS = {"model": "product_name", "serial": "serial", "uuid": "uuid", "vbios": "vbios_version"}


def parse_gpus(done: Completed) -> tuple[str | None, list[dict[str, Any]] | None]:
    """The driver's version and the devices. Both are None on a node without the driver's tools."""
    if done.status == 127:
        return None, None
    if done.status in (124, 137):
        raise TargetError("nvidia-smi did not finish within 30 s")
    try:
        log = ElementTree.fromstring(done.stdout[max(done.stdout.find("<"), 0) :])
    except ElementTree.ParseError:
        raise TargetError(f"nvidia-smi: {done.complaint}") from None
    devices = [
        {"bus": gpu.get("id")} | {name: _value(gpu.findtext(tag)) for name, tag in _FIELDS.items()}
        for gpu in log.findall("gpu")
    ]
    return _value(log.findtext("driver_version")), devices


def _value(text: str | None) -> str | None:
    text = (text or "").strip()
    return None if text in ("", "N/A", "GPU is lost", "Insufficient Permissions") else text
