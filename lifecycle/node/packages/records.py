"""What a node remembers of each package that we changed.

A record can have `conffiles`, the fingerprints of those that our installation brought; `found`, those of its paths that
were there first; `left`, the paths that a change may have left behind; `edited`, the configuration files that did not
come back with their version; `had_scripts`; and `stays`, why a dependency was not put back, with the state in which
that held. A build that has left the node has a record too: the fingerprints that its configuration files then had.
"""

import json
import os
from typing import Any, Dict, List, Optional

from lifecycle.node.atomic import store_text
from lifecycle.node.packages.builds import SAVED_PACKAGES, version_text
from lifecycle.node.packages.database import PackageDatabase
from lifecycle.node.reading import text_of


def record_of(key: str) -> Dict[str, Any]:
    record: Dict[str, Any] = json.loads(text_of(_record_path(key)) or "{}")
    return record


def write_record(key: str, record: Dict[str, Any]) -> None:
    if record != record_of(key):
        store_text(_record_path(key), json.dumps(record))


def record_not_restored(node: PackageDatabase, key: str, request: Dict[str, Any], why: str) -> None:
    """Records why a dependency was not restored."""
    write_record(key, dict(record_of(key), stays=[*_state_of(node, key, request), why]))


def why_it_stayed(node: PackageDatabase, key: str, request: Dict[str, Any]) -> Optional[str]:
    """Returns why a restore left a dependency as it is now, or None if it did not."""
    stays = record_of(key).get("stays") if request.get("dependency") else None
    return str(stays[2]) if stays and stays[:2] == _state_of(node, key, request) else None


def _state_of(node: PackageDatabase, key: str, request: Dict[str, Any]) -> List[str]:
    return [version_text(node.named(key, node.installed)), version_text(request.get("earlier", ()))]


def _record_path(key: str) -> str:
    return os.path.join(SAVED_PACKAGES, ".records", key + ".json")
