"""Detects a connection pooler, and refuses one that lends a session to other clients between transactions."""

import secrets
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import sql

PROOF_SECONDS = 5.0
FULL_POOL_ADVICE = (
    "PgBouncer had no free connection to PostgreSQL in that time. If the database is up, raise its `pool_size`: "
    "allow at least 4 for each command that runs at once, and 6 for each worker"
)
_REFUSAL = (
    "it is behind a pooler in transaction or statement mode, where the site's lock would not hold; "
    "connect to PostgreSQL directly, or give this database `pool_mode = session`"
)


def is_behind_pooler(connection: psycopg.Connection[Any]) -> bool:
    """Returns whether a pooler is in between. A pooler invents the process id that it reports at login."""
    return _backend_of(connection) != connection.info.backend_pid


def require_own_session(connection: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]]) -> None:
    """Raises unless `connection` keeps its backend while idle. All connections must be in autocommit mode.

    Comparing backends is no proof, since a pooler may hand out the same one by chance. But only a client that still
    has its backend can receive a notification without sending anything.
    """
    name = f"lifecycle_{secrets.token_hex(8)}"
    channel, backend = sql.Identifier(name), _backend_of(connection)
    with connect() as other:
        if _backend_of(other) == backend:
            raise psycopg.OperationalError(_REFUSAL)
        connection.execute(sql.SQL("LISTEN {}").format(channel))
        other.execute(sql.SQL("NOTIFY {}").format(channel))
    received = [notice.channel for notice in connection.notifies(timeout=PROOF_SECONDS, stop_after=1)]
    connection.execute(sql.SQL("UNLISTEN {}").format(channel))
    if name not in received:
        raise psycopg.OperationalError(_REFUSAL)


def _backend_of(connection: psycopg.Connection[Any]) -> int:
    [(backend,)] = connection.execute("SELECT pg_backend_pid()")
    return int(backend)
