"""Moves a target's rows to another name."""

from collections.abc import Mapping

import sqlalchemy as sa

from lifecycle.state import tables


def rename_targets(connection: sa.Connection, names: Mapping[str, str]) -> None:
    """Renames targets in all tables except the run events, which record what a run did under each name.

    `names` maps old names to new ones, and may swap them.
    """
    for table in (tables.baselines, tables.holds, tables.notes):
        key = [column.name for column in table.primary_key]
        rows = []
        for old, new in names.items():
            found = connection.execute(sa.select(table).filter_by(target=old)).mappings()
            rows += [{**row, "target": new} for row in found]
            connection.execute(table.delete().filter_by(target=old))
        for row in rows:
            connection.execute(table.delete().filter_by(**{name: row[name] for name in key}))
            connection.execute(table.insert().values(row))
    for new in set(names.values()) - names.keys():
        # A resource may have only one open episode.
        connection.execute(tables.episodes.delete().filter_by(target=new, ended=None))
    for table in (tables.steps, tables.episodes):
        # The rows first get a name that no target can have. Otherwise a swap would merge two targets.
        for old in names:
            connection.execute(table.update().filter_by(target=old).values(target=f" {old}"))
        for old, new in names.items():
            connection.execute(table.update().filter_by(target=f" {old}").values(target=new))
