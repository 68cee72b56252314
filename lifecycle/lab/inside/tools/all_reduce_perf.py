"""Simulates all_reduce_perf of nccl-tests, on one node."""

import os
import re
from collections.abc import Iterator

from lifecycle.lab.inside.tools.command import NotModelledError, Options, RefusedError, read_options
from lifecycle.lab.inside.tools.node import locked_gpus, read_hardware

_DEFAULTS = {"-b": "32M", "-e": "32M", "-i": "1048576", "-f": "1", "-g": "1", "-n": "20", "-w": "5", "-c": "1"}
_OPTIONS = (
    *("-b --minbytes=", "-e --maxbytes=", "-i --stepbytes=", "-f --stepfactor=", "-g --ngpus="),
    *("-n --iters=", "-w --warmup_iters=", "-c --check="),
)
_LATENCY_US = 30
_FLOAT_BYTES = 4
_EXIT_CUDA_ERROR, _EXIT_INTERNAL_ERROR = 2, 255
_HEADING = """\
#
#                                                              out-of-place                       in-place
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)"""


def main(arguments: list[str]) -> int:
    given = _numbers(_DEFAULTS | read_options(arguments, *_OPTIONS))
    if given["-b"] > given["-e"]:
        message = f"invalid sizes for 'minbytes' and 'maxbytes': {given['-b']} > {given['-e']}"
        raise RefusedError(_EXIT_INTERNAL_ERROR, message)
    step = f"{given['-f']}(factor)" if given["-f"] > 1 else f"{given['-i']}(bytes)"
    print(
        f"# nThread 1 nGpus {given['-g']} minBytes {given['-b']} maxBytes {given['-e']} step: {step} "
        f"warmup iters: {given['-w']} iters: {given['-n']} agg iters: 1 validation: {given['-c']} graph: 0"
    )
    hardware = read_hardware()
    with locked_gpus(hardware) as gpus:
        # With MIG on anywhere, CUDA shows a process one MIG device and nothing else.
        is_split = any(gpu.mig for gpu in gpus)
        usable = [gpu for gpu in gpus if gpu.mig_devices][:1] if is_split else [gpu for gpu in gpus if not gpu.is_lost]
    host, pid = os.uname().nodename, os.getpid()
    print("#\n# Using devices")
    if len(usable) < given["-g"]:
        reason = "invalid device ordinal" if usable else "no CUDA-capable device is detected"
        lines = (
            f"{host}: Test CUDA failure common.cu:892 '{reason}'",
            f" .. {host} pid {pid}: Test failure common.cu:842",
        )
        raise RefusedError(_EXIT_CUDA_ERROR, *lines)
    for rank, gpu in enumerate(usable[: given["-g"]]):
        bus = gpu.bus_id.split(":")[1].lower()
        print(f"#  Rank {rank:2} Group  0 Pid {pid:6} on {host:>10} device {rank:2} [0x{bus}] {gpu.name}")
    _measure(given, hardware.get("bus_bandwidth", 480.0))
    return 0


def _numbers(options: Options) -> dict[str, int]:
    numbers = {}
    for option, text in options.items():
        found = re.fullmatch(r"(\d+)([KMG]?)", text.upper())
        if not found or (int(found[1]) == 0 and option in ("-b", "-i", "-g")):
            raise NotModelledError(f"`{option} {text}`")
        numbers[option] = int(found[1]) << 10 * ("", "K", "M", "G").index(found[2])
    return numbers


def _sizes(given: dict[str, int]) -> Iterator[int]:
    size = given["-b"]
    while size <= given["-e"]:
        yield size - size % _FLOAT_BYTES
        size = size * given["-f"] if given["-f"] > 1 else size + given["-i"]


def _measure(given: dict[str, int], peak: float) -> None:
    # An all-reduce moves each byte this often over a GPU's links: never, with one GPU.
    crossings = 2 * (given["-g"] - 1) / given["-g"]
    wrong, measured = "0" if given["-c"] else "N/A", []
    print(_HEADING)
    for size in _sizes(given):
        time_us = _LATENCY_US + size * (crossings or 1) / peak / 1000
        algorithm = size / time_us / 1000
        measured.append(algorithm * crossings)
        digits = 0 if time_us >= 10_000 else 1 if time_us >= 100 else 2
        half = f"  {time_us:7.{digits}f}  {algorithm:6.2f}  {measured[-1]:6.2f}  {wrong:>5}"
        print(f"{size:12}  {size // _FLOAT_BYTES:12}     float     sum      -1{half}{half}")
    print(f"# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {sum(measured) / len(measured):g} \n#\n")
