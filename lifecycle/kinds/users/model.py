"""Users as a site declares them."""

from typing import Annotated, Any, Literal

from lifecycle.kinds.groups.kind import AccountName, AccountNumber
from lifecycle.kinds.ssh_keys.public_keys import PublicKey
from lifecycle.sdk.kind import Entry
from lifecycle.site.fields import Line, OneOrMany, matching

_Path = Annotated[str, matching(r"(/(?!\.\.?(/|$))[\w.+@-]+)+", "a plain, absolute path", "Write it like /bin/bash.")]
_Comment = Annotated[str, matching(r"[^:\x00-\x1f\x7f\ud800-\udfff]*", "a comment", "Use one line, without a colon.")]


class UserEntry(Entry):
    state: Literal["present", "absent"] = "present"
    uid: AccountNumber = 0
    gid: AccountNumber = 0
    group: AccountName = ""
    groups: Annotated[list[AccountName], OneOrMany] = []
    shell: _Path = ""
    home: _Path = ""
    comment: _Comment = ""
    keys: Annotated[list[PublicKey], OneOrMany] = []
    key_files: Annotated[list[Line], OneOrMany] = []
    exclusive: bool = False

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"state": text}
