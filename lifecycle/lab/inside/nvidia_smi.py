"""The stand-in for nvidia-smi. It runs on a node as a single file, and reports the GPUs that the BMC reports."""

import json
import sys
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_HARDWARE = Path("/run/lab/hardware.json")


def listing(hardware: dict[str, Any]) -> str:
    return "\n".join(f"GPU {minor}: {gpu['model']} (UUID: {gpu['uuid']})" for minor, gpu in enumerate(hardware["gpus"]))


def xml_report(hardware: dict[str, Any]) -> str:
    report = ElementTree.Element("nvidia_smi_log")
    _add(report, timestamp=time.asctime(), driver_version=hardware["gpu_driver"], attached_gpus=len(hardware["gpus"]))
    for minor, gpu in enumerate(hardware["gpus"]):
        bus_id = f"00000000:{0x10 + minor:02X}:00.0"
        element = ElementTree.SubElement(report, "gpu", id=bus_id)
        _add(element, product_name=gpu["model"], serial=gpu["serial"], uuid=gpu["uuid"])
        _add(element, minor_number=minor, vbios_version=gpu["vbios_version"])
        _add(ElementTree.SubElement(element, "pci"), pci_bus_id=bus_id)
    ElementTree.indent(report, space="\t")
    return '<?xml version="1.0" ?>\n' + ElementTree.tostring(report, encoding="unicode")


def _add(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = str(value)


def main(arguments: list[str]) -> int:
    short_forms = {"--list-gpus": "-L", "--query": "-q", "--xml-format": "-x"}
    options = {short_forms.get(argument, argument) for argument in arguments}
    hardware = json.loads(_HARDWARE.read_text())
    if options <= {"-L"}:
        print(listing(hardware))
    elif options == {"-q", "-x"}:
        print(xml_report(hardware))
    else:
        print("This nvidia-smi is the lab's stand-in. It answers `-L` and `-q -x`.", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
