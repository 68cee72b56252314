"""Moves a target's rows to another name."""

from collections.abc import Mapping

import sqlalchemy as sa

from lifecycle.state import tables


def rename_targets(connection: sa.Connection, names: Mapping[str, str]) -> None:
    """`names` maps old to new, and may swap them. A run's marks stay, as the history of what it did under each name."""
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
        # Each subject has one open episode at most.
        connection.execute(tables.episodes.delete().filter_by(target=new, ended=None))
    for table in (tables.steps, tables.episodes):
        # By way of a name that no target can have, or a swap would merge two targets.
        for old in names:
            connection.execute(table.update().filter_by(target=old).values(target=f" {old}"))
        for old, new in names.items():
            connection.execute(table.update().filter_by(target=f" {old}").values(target=new))
