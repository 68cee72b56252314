"""Reads, checks and writes the partitions in Slurm's config files.

None of this needs slurmctld.
"""

import os
import re
import socket
import tempfile
from typing import Any, Dict, List, Optional, Tuple

from lifecycle.node.atomic import replace_file
from lifecycle.node.slurm.commands import SlurmError, run_slurm
from lifecycle.node.slurm.includes import as_one_file, config_text, with_includes
from lifecycle.node.slurm.syntax import (
    Statement,
    controllers_in,
    pairs_in,
    statements_in,
    subject_of,
)

# A partition that does not state these has the cluster's.
_CLUSTER_WIDE = ("preemptmode", "disablerootjobs")


def main_config() -> str:
    """Returns the path of slurm.conf. Raises SlurmError if there is none."""
    path = os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")
    if not os.path.exists(path):  # scontrol would go and look for a controller in DNS.
        raise SlurmError(f"there is no {path}")
    return path


def whole_config(file: str, text: str) -> List[Tuple[str, Statement]]:
    """Returns the statements of slurm.conf and of all that it includes, each with its file, if `file` held `text`."""
    return with_includes(main_config(), file, text)


def read_config(file: str) -> Dict[str, Any]:
    """Returns the partitions as slurmctld would read them at a restart, and the lines that `file` has."""
    text = config_text(file)
    definitions: Dict[str, List[Dict[str, Any]]] = {}
    inherited: List[Tuple[str, str]] = []
    settings: List[Tuple[str, str]] = []
    nodes: List[str] = []
    node_sets: Dict[str, Optional[str]] = {}
    at_the_end = None
    for path, statement in whole_config(file, text):
        name = subject_of(statement.code, "PartitionName")
        if name.upper() == "DEFAULT":
            inherited = inherited + pairs_in(statement.code)[1:]
        elif name:
            definitions.setdefault(name, []).append({"file": path, "line": _line(statement), "inherited": inherited})
        elif subject_of(statement.code, "NodeName"):
            nodes.append(subject_of(statement.code, "NodeName"))
        elif subject_of(statement.code, "NodeSet"):
            members = {key.lower(): value for key, value in pairs_in(statement.code)}
            node_sets[members["nodeset"]] = None if "feature" in members else members.get("nodes")
        else:
            settings += [(key.lower(), value) for key, value in pairs_in(statement.code)]
        at_the_end = inherited if path == file else at_the_end
    own = [(subject_of(statement.code, "PartitionName"), _line(statement)) for statement in statements_in(text)]
    return {
        "lines": {name: line for name, line in reversed(own) if name},
        "definitions": definitions,
        "is_included": at_the_end is not None,
        "inherited": at_the_end or [],
        "cluster_wide": [pair for pair in settings if pair[0] in _CLUSTER_WIDE],
        "nodes": nodes,
        "node_sets": node_sets,
        "controllers": controllers_in(settings),
        "hostname": socket.gethostname(),
    }


def _line(statement: Statement) -> str:
    return statement.written.rstrip("\r\n")


def with_lines(text: str, lines: Dict[str, List[Optional[str]]]) -> str:
    """Returns the file with partitions' lines replaced. `lines` has the old and the new one, and None for no line."""
    parts, missing = [], dict(lines)
    for statement in statements_in(text):
        name = subject_of(statement.code, "PartitionName")
        if name not in missing:
            parts.append(statement.written)
            continue
        old, new = missing.pop(name)
        if _line(statement) not in (old, new):
            raise SlurmError(f"somebody has just changed the line of the partition {name}")
        parts.append("" if new is None else new + statement.written[len(_line(statement)) :])
    added = "".join(f"{new}\n" for _, new in missing.values() if new is not None)
    kept = "".join(parts)
    # If the last line has no line break, or ends in a backslash, the added lines would become part of it.
    while added and len(statements_in(kept + "x")) == len(statements_in(kept)):
        kept += "\n"
    return kept + added


def config_error(file: str, text: str, names: List[str]) -> Optional[str]:
    """Returns why Slurm would not start if `file` held `text`, in which the partitions in `names` have changed."""
    config = whole_config(file, text)
    for name in names:
        files = [path for path, statement in config if subject_of(statement.code, "PartitionName") == name]
        if len(files) > 1:
            return f"{name} would be defined in both {files[0]} and {files[1]}"
    with tempfile.NamedTemporaryFile(prefix="lifecycle-slurm-") as copy:
        copy.write(as_one_file(config).encode(errors="surrogateescape"))
        copy.flush()
        # This command parses the config, and asks no daemon.
        status, _, errors = run_slurm(["env", f"SLURM_CONF={copy.name}", "scontrol", "show", "hostnames", "a"], 45)
    causes = re.findall(r"(?m)^scontrol: (?:error|fatal): (.*)", errors)
    causes = [
        cause for cause in causes if copy.name not in cause and not re.search("(?i)deprecated|defunct|ignor", cause)
    ]
    return "Slurm's parser says: " + "; ".join(causes[:3] or [errors.strip()]) if status else None


def checked_text(file: str, lines: Dict[str, List[Optional[str]]]) -> str:
    """Returns the file with these lines. Raises SlurmError if Slurm can start with it now and then could not."""
    before = config_text(file)
    after = with_lines(before, lines)
    error = after != before and config_error(file, after, list(lines))
    if error and not config_error(file, before, list(lines)):
        raise SlurmError(error)
    return after


def save_text(file: str, text: str) -> None:
    """Replaces the file atomically, unless it has this text already."""
    if text != config_text(file):
        replace_file(os.path.realpath(file), text)
