"""Python programs that are sent to a device's standard input, so that nothing is installed there.

A program uses the standard library only, and defines `answer(request)`. Request and answer are JSON.
"""

import functools
import json
from pathlib import Path
from typing import Any

# Login scripts may print anything before the answer.
_MARK = "lifecycle-answer:"


@functools.cache
def read_program(*paths: Path) -> str:
    """A program joined from its parts, which then need no imports of one another."""
    lines = (line for path in paths for line in path.read_text().splitlines())
    return "\n".join(line for line in lines if not line.startswith("from lifecycle."))


def with_request(program: str, request: Any) -> bytes:
    call = f"print('\\n{_MARK}' + json.dumps(answer(json.loads({json.dumps(request)!a}))))"
    return f"{program}\nimport json\n{call}\n".encode()


def answer_in(output: str) -> Any:
    """None if the output holds no whole answer."""
    _, found, text = output.rpartition(f"\n{_MARK}")
    try:
        return json.loads(text.partition("\n")[0]) if found else None
    except ValueError:
        return None
