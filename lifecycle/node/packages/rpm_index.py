"""Reads rpm's and dnf's SQLite files, which takes a few milliseconds where `rpm --query --all` takes hundreds."""

import _sqlite3  # `sqlite3` takes three times as long to import.
import os
import sys

from lifecycle.node.digests import sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List, Optional, Tuple

_DNF_HISTORY = "/var/lib/dnf/history.sqlite"
_HEADERS = "select h.key, t.key from Name left join Sha1header h using (hnum) left join Installtid t using (hnum)"
_DNF_CHANGES = """select trans.id, cmdline, name from trans left join trans_item on trans_id = trans.id
left join rpm using (item_id) where trans.id > ? order by trans.id"""


def installed_headers(files: "List[str]") -> "Optional[Tuple[str, int]]":
    """Returns a digest of the installed packages, and rpm's last transaction. `files` are those of its database.

    Nodes with the same packages have the same digest, although their files differ. Returns None unless the database
    is one SQLite file that has a digest for each package, as it is from RHEL 9 on.
    """
    names = {os.path.realpath(path): os.path.basename(path) for path in files}
    found = [path for path, name in names.items() if name in ("rpmdb.sqlite", "Packages", "Packages.db")]
    rows = _rows(found[0], _HEADERS) if len(found) == 1 else []
    if not rows or not all(map(all, rows)):
        return None
    digest = sha256(ascii(sorted(header for header, _ in rows)).encode())
    return digest, max(int.from_bytes(number, sys.byteorder) for _, number in rows)


def last_dnf_transaction() -> int:
    return int(max([0, *(row[0] or 0 for row in _rows(_DNF_HISTORY, "select max(id) from trans"))]))


def dnf_changes_after(transaction: int) -> "List[Any]":
    """Returns the transaction, its command line and the package's name, for each change."""
    return _rows(_DNF_HISTORY, _DNF_CHANGES, transaction)


def _rows(path: str, query: str, *parameters: object) -> "List[Any]":
    """Returns no rows if the file is missing, or is not as expected."""
    try:
        database = _sqlite3.connect("file:" + path + "?mode=ro", uri=True)
        try:
            return list(database.execute(query, parameters))
        finally:
            database.close()
    except _sqlite3.Error:
        return []
