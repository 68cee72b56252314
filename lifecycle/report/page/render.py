"""Puts the page's markup, style, scripts and data into one document."""

import base64
import hashlib
import json
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

_FOLDER = Path(__file__).parent
# They share one scope, and only the last one acts when it is loaded.
_SCRIPTS = (
    "dom",
    "time",
    "states",
    "view",
    "verdict",
    "racks",
    "fabric_layout",
    "fabric",
    "rollout",
    "stages",
    "differences",
    "lists",
    "polling",
    "main",
)


def render_page(overview: dict[str, Any]) -> str:
    markup, style, script = _assets()
    policy = (
        "default-src 'none'",
        f"script-src {_hash_source(script)}",
        f"style-src {_hash_source(style)}",
        "connect-src 'self'" if overview.get("live") else "connect-src 'none'",
        "img-src data:",
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    )
    return markup.substitute(policy="; ".join(policy), style=style, script=script, overview=_embeddable(overview))


@cache
def _assets() -> tuple[Template, str, str]:
    script = "\n".join(_read(f"scripts/{name}.js") for name in _SCRIPTS)
    return Template(_read("page.html")), _read("page.css"), f'"use strict";\n(() => {{\n{script}}})();\n'


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _embeddable(overview: dict[str, Any]) -> str:
    try:
        text = json.dumps(overview, separators=(",", ":"), allow_nan=False)
    except ValueError:  # A browser refuses the whole document for one NaN, so that goes as text.
        text = json.dumps(json.loads(json.dumps(overview), parse_constant=str), separators=(",", ":"))
    # Without a "<", nothing can end the script element or open a comment in it.
    return text.replace("<", "\\u003c")
