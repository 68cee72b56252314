"""Reads the GPUs' settings from nvidia-smi."""

import re
from typing import Any, Dict, List, Optional, Sequence
from xml.etree import ElementTree

from lifecycle.node.commands import run
from lifecycle.node.reading import UnreadableError

GpuState = Dict[str, Any]

SMI_SECONDS = 30
_FOUND_NOTHING = 6
_UNSUPPORTED = ("", "N/A", "Not Supported", "Requested functionality has been deprecated")


def run_smi(arguments: Sequence[str], seconds: Optional[float] = None, may_find_nothing: bool = False) -> str:
    """Runs nvidia-smi, and returns its output. Raises UnreadableError."""
    command, seconds = ["nvidia-smi", *arguments], seconds or SMI_SECONDS
    try:
        done = run(command, seconds)
    except FileNotFoundError:
        raise UnreadableError("nvidia-smi is not installed") from None
    if done.status is None:
        raise UnreadableError(f"`{' '.join(command)}` did not finish within {seconds} s")
    if done.status and not (may_find_nothing and done.status == _FOUND_NOTHING):
        lines = (done.output + done.errors).splitlines()
        message = " ".join(line for line in lines if not line.lstrip().startswith("<"))
        raise UnreadableError(f"`{' '.join(command)}` ended with status {done.status}: {message.strip()[-300:]}")
    return done.output


def gpu_states(with_instances: bool) -> List[GpuState]:
    gpus = gpu_states_in(run_smi(["-q", "-x"]))
    if with_instances and any(gpu["mig"] is True for gpu in gpus):
        listings = [run_smi(["mig", option], may_find_nothing=True) for option in ("-lgi", "-lci")]
        for index, instance in mig_instances_in(*listings):
            if index >= len(gpus):
                raise UnreadableError(f"nvidia-smi lists a MIG instance on GPU {index}, but not that GPU")
            gpus[index]["instances"].append(instance)
    return gpus


def gpu_states_in(report: str) -> List[GpuState]:
    """Parses `nvidia-smi -q -x`. A setting that a GPU does not support is None, and an error stays text."""
    try:
        elements = ElementTree.fromstring(report[max(0, report.find("<")) :]).findall("gpu")
    except ElementTree.ParseError as error:
        raise UnreadableError(f"nvidia-smi's report is not XML: {error}") from None
    if not elements:
        raise UnreadableError("nvidia-smi reports no GPU")
    return [_gpu_state(index, element) for index, element in enumerate(elements)]


def _gpu_state(index: int, gpu: Any) -> GpuState:
    def value(*paths: str) -> Any:
        texts = ((gpu.findtext(path) or "").strip() for path in paths)
        text = next((candidate for candidate in texts if candidate not in _UNSUPPORTED), "")
        number = re.fullmatch(r"(\d+(\.\d+)?)( W)?", text)
        return float(number.group(1)) if number else {"": None, "Enabled": True, "Disabled": False}.get(text, text)

    def watts(*names: str) -> Any:
        return value(*(f"{group}/{name}" for group in ("gpu_power_readings", "power_readings") for name in names))

    return {
        "index": index,
        "name": value("product_name") or "unnamed",
        "minor": value("minor_number"),
        "persistence": value("persistence_mode"),
        "ecc": value("ecc_mode/current_ecc"),
        "pending_ecc": value("ecc_mode/pending_ecc"),
        "mig": value("mig_mode/current_mig"),
        "pending_mig": value("mig_mode/pending_mig"),
        # The current limit can be lower than the one that was set, if the BMC caps the GPU too.
        "power_limit": watts("requested_power_limit", "current_power_limit", "power_limit"),
        "default_power_limit": watts("default_power_limit"),
        "power_range": [watts("min_power_limit"), watts("max_power_limit")],
        "processes": [
            f"{process.findtext('process_name')} ({process.findtext('pid')})" for process in gpu.iter("process_info")
        ],
        "instances": [],
    }


def mig_instances_in(gpu_instances: str, compute_instances: str) -> List[Any]:
    """Returns pairs of a GPU's index and an instance. Its `parts` is None if one compute instance fills it."""
    compute = re.findall(r"(?m)^\| +(\d+) +(\d+) +MIG +(\S+) +(\d+)\*? +(\d+)", compute_instances)
    found = []
    for gpu, name, number, start in re.findall(r"(?m)^\| +(\d+) +MIG +(\S+) +\d+ +(\d+) +(\d+):\d+", gpu_instances):
        inside = [row[2:] for row in compute if row[:2] == (gpu, number)]
        is_filled = len(inside) == 1 and not re.match(r"\d+c\.", inside[0][0])
        instance = {
            "profile": name,
            "start": int(start),
            "parts": None if is_filled else sorted(profile for _, profile, _ in inside),
            "id": int(number),
            "compute_ids": [int(row[2]) for row in inside],
        }
        found.append((int(gpu), instance))
    if len(found) != len(re.findall(r"(?m)^\|.* MIG ", gpu_instances)):
        raise UnreadableError("`nvidia-smi mig -lgi` lists instances in a form that is not known")
    return sorted(found, key=lambda pair: (pair[0], pair[1]["start"]))


def mig_offers_of(index: int) -> Dict[str, Dict[str, Any]]:
    """Returns the MIG profiles that a GPU offers. It may report none while MIG is off."""
    listings = [run_smi(["mig", "-i", str(index), option], may_find_nothing=True) for option in ("-lgip", "-lgipp")]
    return mig_offers_in(*listings)


def mig_offers_in(profiles: str, placements: str) -> Dict[str, Dict[str, Any]]:
    places = {
        number: {"starts": [int(start) for start in starts.split(",")], "size": int(size)}
        for number, starts, size in re.findall(r"Profile ID +(\d+) Placements? *: *\{([\d, ]+)\}:(\d+)", placements)
    }
    return {
        name: dict(places[number], id=number, most=int(total))
        for name, number, total in re.findall(r"(?m)^\| +\d+ +MIG +(\S+) +(\d+) +\d+/(\d+)", profiles)
        if number in places
    }
