"""Takes nodes that have left Slurm out of the partitions, since slurmctld does not start while a partition names one.

The nodes move from the partition's line to a comment on that line. So the scheduling stage still reads the line as it
wrote it, and the nodes move back if they return.
"""

from collections.abc import Callable

from lifecycle.names import expand_list, fold
from lifecycle.node.slurm.syntax import Statement, pair_text, pairs_in, statements_in, subject_of

DEPARTED = "# not in Slurm: "


def with_known_nodes(partitions: str, is_known: Callable[[str], bool]) -> str:
    """Returns a file of partitions that names only the known nodes."""

    def rewrite(statement: Statement) -> str:
        pairs = pairs_in(statement.code)
        present = next((value for name, value in reversed(pairs) if name.lower() == "nodes"), None)
        if present is None or not subject_of(statement.code, "PartitionName"):
            return statement.written
        comment, _, departed = " ".join(statement.comments).partition(DEPARTED)
        try:
            names = expand_list(",".join((*present.split(), departed)))
        except ValueError:
            return statement.written
        unknown = [name for name in names if name.upper() != "ALL" and not is_known(name)]
        if not unknown and not departed:
            return statement.written
        staying = fold(set(names).difference(unknown))
        words = [pair_text(name, staying if name.lower() == "nodes" else value) for name, value in pairs]
        comments = (comment.strip(), DEPARTED + fold(unknown) if unknown else "")
        return " ".join((*words, *filter(None, comments))) + statement.written[len(statement.written.rstrip()) :]

    return "".join(map(rewrite, statements_in(partitions)))
