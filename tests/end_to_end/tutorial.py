"""Reads docs/tutorial.md as a list of steps, and carries them out as a reader would.

A `console` block has commands and their output, and a `diff` block is an edit. The one `sh` block installs the project,
and `Reader` stands in for it.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PAGE = CHECKOUT / "docs/tutorial.md"
# What differs between two correct runs. A table's padding follows the host name.
VARYING = (
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+Z)?", "TIME"),
    (r"\(\d+\.\d+ s\)", "(DURATION)"),
    (r"\bby \w+@\S+", "by USER"),
    (r"(?<=\S) {2,}", "  "),
)
# Printed only if an activity takes long.
STILL_WORKING = "...  "


@dataclass
class Command:
    line: str
    shown: list[str]
    code: int = 0
    """It is not 0 only if the page shows that with `echo $?`."""


@dataclass(frozen=True)
class Edit:
    file: str
    old: str
    new: str


def read_steps(text):
    steps = []
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", text)
    assert 2 * len(blocks) == text.count("```"), "a block is indented or not closed"
    assert blocks[0][0] == "sh"
    for language, block in blocks[1:]:
        assert language in ("console", "diff"), f"a block of {language!r} would not be tested"
        steps += _commands(block) if language == "console" else [_edit(block)]
    return steps


def _commands(block):
    before, *parts = re.split(r"(?m)^\$ ", block)
    assert not before, f"output without a command: {before}"
    commands = []
    for line, *shown in map(str.splitlines, parts):
        if line == "echo $?":
            (commands[-1].code,) = map(int, shown)
        else:
            commands.append(Command(line, shown))
    return commands


def _edit(block):
    header, *lines = block.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    return Edit(header.removeprefix("--- ").strip(), old, new)


def shows(shown, output):
    """Returns whether `output` has exactly the lines in `shown`, where `...` stands for any number of lines."""
    pattern = "".join(r"(?:.*\n)*?" if line == "..." else re.escape(_constant(line)) + "\n" for line in shown)
    lines = (line for line in output.splitlines() if not line.startswith(STILL_WORKING))
    return re.fullmatch(pattern, "".join(f"{_constant(line)}\n" for line in lines)) is not None


def _constant(line):
    for pattern, placeholder in VARYING:
        line = re.sub(pattern, placeholder, line)
    return line.rstrip()


class Reader:
    """Follows the tutorial in a folder. A wrong exit code fails at once, and wrong output is kept in `mismatches`."""

    def __init__(self, folder):
        self.folder = folder
        self.remaining = read_steps(PAGE.read_text())
        self.mismatches = []

    def follow_through(self, start):
        """Carries out the remaining steps, up to and including the first command that begins with `start`."""
        while True:
            step = self.remaining.pop(0)
            self.carry_out(step)
            if isinstance(step, Command) and step.line.startswith(start):
                return

    def carry_out(self, step):
        if isinstance(step, Edit):
            path = self.folder / step.file
            assert path.read_text().count(step.old) == 1, step
            path.write_text(path.read_text().replace(step.old, step.new))
            return
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", step.line],
            cwd=self.folder,
            env=os.environ | {"CHECKOUT": str(CHECKOUT), "PATH": search_path, "LC_COLLATE": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        transcript = f"$ {step.line}\n{done.stdout}"
        assert done.returncode == step.code, f"exit code {done.returncode}, not {step.code}:\n{transcript}"
        assert "Traceback" not in done.stdout, transcript
        assert "internal error" not in done.stdout, transcript
        if not shows(step.shown, done.stdout):
            self.mismatches.append(transcript)

    def assert_output_was_as_shown(self):
        mismatches, self.mismatches = self.mismatches, []
        assert not mismatches, f"{PAGE.name} does not show what these commands printed:\n\n" + "\n".join(mismatches)
