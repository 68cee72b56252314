"""Turns a declared file into a resource: reads its source, resolves its secrets, renders its template."""

from collections.abc import Mapping
from typing import Any

from lifecycle.kinds.files.model import FileEntry, FilePath
from lifecycle.kinds.files.resource import file_resource
from lifecycle.sdk.document import Document
from lifecycle.sdk.kind import BuildInputs, Declaration, Settings
from lifecycle.site.diagnostics import ProblemError


def template_of(settings: Settings) -> tuple[str, Mapping[str, str]] | None:
    """Returns the name of the file's template and the references to its secrets, if it has one."""
    body, name = _body(settings)
    return (name, settings.get("secrets", {})) if body == "template" else None


def _body(settings: Mapping[str, Any]) -> tuple[str | None, Any]:
    """Returns where the file's content comes from, such as `source` or `link`, and that key's value."""
    return ("absent", None) if settings.get("state") == "absent" else settings.get("content", (None, None))


def _declared_file(path: str, settings: Settings, inputs: BuildInputs) -> Document:
    references = inputs.references
    body, value = _body(settings)
    if body == "content":
        content: bytes | None = _encode(value)
    elif body == "source":
        content = references.read_file(value)
    elif body == "secret":
        content = references.data(value)
    elif body == "template":
        assert inputs.render
        content = _encode(inputs.render(value, settings.get("secrets", {})))
    else:
        content = None
    resource = file_resource(
        path,
        content,
        link=value if body == "link" else None,
        absent=body == "absent",
        secret=body == "secret" or (body == "template" and bool(settings.get("secrets"))),
        **{name: settings[name] for name in ("mode", "owner", "group", "restart", "reload") if name in settings},
    )
    return {("files", path): resource}


def _encode(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ProblemError(
            "the content is not valid Unicode", "Put binary content in a file, and use `source`."
        ) from None


DECLARATION = Declaration(FilePath, FileEntry, _declared_file, lambda settings: bool(template_of(settings)))
