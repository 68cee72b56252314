"""Reads and writes ACLs as nftables tables."""

import re
from typing import Dict, List, Optional

TABLE_PREFIX = "lifecycle_"
_SET = re.compile(r"set (\w+) \{[^{}]*(?:\{([^{}]*)\})?[^{}]*\}")


def acl_fields(table: Optional[str]) -> Optional[Dict[str, List[str]]]:
    """Returns a table's sets and rules. They are the same for a table as we write it and as nft lists it."""
    if table is None:
        return None
    fields = {name: sorted(re.findall(r'[^\s,"]+', elements)) for name, elements in _SET.findall(table)}
    rest = _SET.sub("", table).replace("priority filter;", "priority 0;").splitlines()[1:]
    fields["rules"] = [line for line in map(str.strip, rest) if line not in ("", "}")]
    return fields


def replacing_tables(tables: Dict[str, Optional[str]]) -> str:
    """Returns a script for `nft -f`, which applies all of it or nothing. None removes a table."""
    return "".join(
        f"table ip {TABLE_PREFIX}{name}\ndelete table ip {TABLE_PREFIX}{name}\n{table or ''}"
        for name, table in tables.items()
    )
