"""Files as a site declares them."""

import posixpath
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from lifecycle.kinds.services.kind import UnitName
from lifecycle.sdk.kind import Entry
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Line, OneOrMany, SecretReference, matching

_BODIES = ("content", "source", "template", "secret", "link")


def _file_path(path: str) -> str:
    if not path.startswith("/"):
        raise ProblemError("the path is not absolute", f"Start it with a slash, as in /{path}.")
    if re.search(r"[\x00-\x1f\ud800-\udfff]", path) or any(len(part.encode()) > 255 for part in path.split("/")):
        raise ProblemError("the path holds a control character or a name over 255 bytes", "Rename the file.")
    if path != (normal := "/" + posixpath.normpath(path).lstrip("/")) or path == "/":
        raise ProblemError(
            "the path is not in its plain form", f"Name a file without '..', '.' or spare slashes: {normal}"
        )
    return path


def _mode(text: str) -> str:
    digits = text.removeprefix("0o")
    if not re.fullmatch(r"0?[0-7]{3,4}", digits):
        raise ProblemError(f"{text!r} is not a file mode", 'Write it in octal, like "0644".')
    return f"{int(digits, 8):04o}"


FilePath = Annotated[str, AfterValidator(_file_path)]
FileMode = Annotated[str, AfterValidator(_mode)]
Account = Annotated[str, matching(r"\w[\w.@-]*\$?", "a user or group", "Give a name or a number.")]


class FileEntry(Entry):
    state: Literal["present", "absent"] = "present"
    content: str = ""
    source: Line = ""
    template: Line = ""
    secret: SecretReference = ""
    link: Line = ""
    secrets: Annotated[dict[str, SecretReference], EmptyIsMapping] = {}
    mode: FileMode = ""
    owner: Account = ""
    group: Account = ""
    restart: Annotated[list[UnitName], OneOrMany] = []
    reload: Annotated[list[UnitName], OneOrMany] = []

    @classmethod
    def from_text(cls, text: str) -> Any:
        if text != "absent":
            raise ProblemError("a file is a mapping, or `absent`", 'Write it like {content: "...", mode: "0644"}.')
        return {"state": text}

    @model_validator(mode="after")
    def _has_one_body(self) -> Self:
        if len(bodies := self._bodies()) > 1:
            raise ProblemError(f"{' and '.join(bodies)} exclude one another", "Keep one of them.")
        return self

    def _bodies(self) -> list[str]:
        given = [name for name in _BODIES if name in self.model_fields_set]
        return [*given, "absent"] if self.state == "absent" else given

    def settings(self) -> dict[str, Any]:
        """Returns the settings with the content as one, so that a node's `source` overrides its group's `content`."""
        settings = {name: value for name, value in super().settings().items() if name not in (*_BODIES, "state")}
        bodies = [body for body in _BODIES if body in self.model_fields_set]
        if bodies or "state" in self.model_fields_set:
            settings["state"] = self.state
        for body in bodies:
            settings["content"] = (body, getattr(self, body))
        return settings
