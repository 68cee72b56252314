"""Simulates dmesg. A node shares the host's kernel, and must not see that kernel's log."""

import argparse
import time
from typing import NoReturn

from lifecycle.lab.inside.tools.command import NotModelledError
from lifecycle.lab.inside.tools.node import read_hardware

_LEVELS = ("emerg", "alert", "crit", "err", "warn", "notice", "info", "debug")
_WITHOUT_EFFECT = (("-k", "--kernel"), ("-P", "--nopager"), ("-S", "--syslog"), ("--noescape",))
_SECONDS_APART = 0.5


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise NotModelledError(f"this call ({message})")


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    levels = _levels(options.level)
    entries = _entries()
    booted = time.time() - len(entries) * _SECONDS_APART
    for number, (level, text) in enumerate(entries):
        if level in levels:
            prefix = f"<{_LEVELS.index(level)}>" if options.raw else f"kern  :{level:<6}: " if options.decode else ""
            print(f"{prefix}{_timestamp(options.time_format, booted, number * _SECONDS_APART)}{text}")
    return 0


def _parser() -> _Parser:
    parser = _Parser(add_help=False)
    for spellings in (*_WITHOUT_EFFECT, ("-r", "--raw"), ("-x", "--decode")):
        parser.add_argument(*spellings, action="store_true")
    parser.add_argument("--time-format", choices=("raw", "ctime", "iso", "notime"))
    parser.add_argument("-T", "--ctime", dest="time_format", action="store_const", const="ctime")
    parser.add_argument("-t", "--notime", dest="time_format", action="store_const", const="notime")
    parser.add_argument("-l", "--level", default=",".join(_LEVELS))
    parser.add_argument("-f", "--facility", choices=("kern",))
    parser.add_argument("-L", "--color", nargs="?", choices=("auto", "never"))
    parser.add_argument("-s", "--buffer-size", type=int)
    return parser


def _levels(wanted: str) -> list[str]:
    if not set(wanted.split(",")) <= set(_LEVELS):
        raise NotModelledError(f"the levels `{wanted}`")
    return wanted.split(",")


def _entries() -> list[tuple[str, str]]:
    hardware = read_hardware()
    entries = [
        ("notice", "Linux version 6.1.0-lab (lab@localhost) #1 SMP PREEMPT_DYNAMIC"),
        ("info", f"DMI: {hardware['manufacturer']} {hardware['model']}, BIOS {hardware['bios_version']}"),
        ("info", "PCI: Using ACPI for IRQ routing"),
    ]
    if hardware["gpus"]:
        entries.append(("warn", f"NVRM: loading NVIDIA UNIX x86_64 Kernel Module  {hardware['gpu_driver']}"))
    # The driver logs Xids at the kernel's default level, so asking for errors alone misses them.
    return entries + [("warn", text) for text in hardware.get("kernel_log", ())]


def _timestamp(form: str | None, booted: float, seconds: float) -> str:
    moment = time.gmtime(booted + seconds)
    return {
        "ctime": f"[{time.asctime(moment)}] ",
        "iso": time.strftime("%Y-%m-%dT%H:%M:%S,000000+00:00 ", moment),
        "notime": "",
    }.get(form or "raw", f"[{seconds:12.6f}] ")
