"""Connects to a PostgreSQL server, and selects one site's schema on it."""

import hashlib
import re
from typing import Any, LiteralString, cast
from urllib.parse import quote

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from lifecycle.state.database import StateError
from lifecycle.state.pooler import FULL_POOL_ADVICE, is_behind_pooler, require_own_session
from lifecycle.state.tls import ADVICE, Tls

IDLE_TIMEOUT_MILLISECONDS = 25_000
_CLIENT_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": IDLE_TIMEOUT_MILLISECONDS,
    "application_name": "lifecycle",
}
# With these, the server ends the session of a client that vanishes or hangs in a transaction, which frees its locks.
_SESSION = {
    "TimeZone": "UTC",
    "DateStyle": "ISO",
    "default_transaction_isolation": "read committed",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": str(IDLE_TIMEOUT_MILLISECONDS),
    "idle_in_transaction_session_timeout": "60000",
    # A journal entry must be on disk before its change.
    "synchronous_commit": "on",
}
# This skips settings that an older server lacks, and keeps a `synchronous_commit` that already waits for the disk.
_CONFIGURE: LiteralString = (
    "SELECT set_config(name, value, %s) FROM unnest(%s::text[], %s::text[]) AS wanted(name, value) "
    "WHERE current_setting(name, true) IS NOT NULL AND (name <> 'synchronous_commit' OR current_setting(name) = 'off')"
)
_NOT_A_URL = (
    "state > url: this is not a PostgreSQL URL. Write it like postgresql://USER:PASSWORD@HOST/DATABASE, "
    "with any @, /, % or space in the password percent-encoded"
)


class _Connection(psycopg.Connection[Any]):
    is_pooled = False


class Server:
    """Makes connections to one site's schema."""

    def __init__(self, url: str, site: str, reconnect_within: float) -> None:
        """`reconnect_within` is how many seconds the server may be down, once it has been reached."""
        given = _parse(url)
        self.tls = Tls(given)
        self._settings: dict[str, Any] = _CLIENT_DEFAULTS | given | self.tls.settings | {"client_encoding": "utf8"}
        self.reconnect_within = reconnect_within
        # The digest keeps names apart that differ only in case, punctuation or their end.
        self.schema = f"lifecycle_{re.sub('[^a-z0-9]', '_', site.lower())[:30]}_{_digest(site).hex()[:8]}"
        host, name = self._settings["host"] or "this machine", self._settings.get("dbname", "")
        self.where = f"the database {name} on {host}" if name else f"the database on {host}"
        self._has_checked_pooler = False

    def new_engine(self) -> sa.Engine:
        """Returns a connection pool whose transactions are in the site's schema."""
        engine = sa.create_engine(
            "postgresql+psycopg://", creator=self.connect, pool_pre_ping=True, pool_size=2, max_overflow=-1
        )
        sa.event.listen(engine, "begin", self._begin)
        return engine

    def connect(self, *, for_lock: bool = False) -> "_Connection":
        """Returns a new connection. With `for_lock` it is in autocommit mode, and proven to have its own session."""
        connection = self._log_in()
        try:
            connection.is_pooled = is_behind_pooler(connection)
            if connection.is_pooled:
                connection.prepare_threshold = None
                # The check needs a second connection, so doing it every time could deadlock a full pool.
                if for_lock or not self._has_checked_pooler:
                    require_own_session(connection, self._log_in)
                    self._has_checked_pooler = True
                if for_lock:
                    # Keepalives only reach the pooler. A lock's holder sends queries often, so idle means gone.
                    connection.execute(*self._configuration(idle_session_timeout=str(IDLE_TIMEOUT_MILLISECONDS)))
            else:
                connection.execute(*self._configuration())
            connection.autocommit = for_lock
        except BaseException:
            connection.close()
            raise
        return connection

    def _log_in(self) -> "_Connection":
        return _Connection.connect(autocommit=True, **self._settings)

    def _begin(self, connection: sa.Connection) -> None:
        """Repeats the settings in each transaction behind a pooler, whose mode can change at any time."""
        if cast(_Connection, connection.connection.driver_connection).is_pooled:
            connection.exec_driver_sql(*self._configuration(is_local=True))

    def _configuration(self, *, is_local: bool = False, **more: str) -> tuple[LiteralString, tuple[Any, ...]]:
        settings = _SESSION | {"search_path": self.schema} | more
        return _CONFIGURE, (is_local, list(settings), list(settings.values()))

    def has_state(self) -> bool:
        """Returns whether the database has this site's state, without creating it."""
        return self._is_true("to_regclass('alembic_version') IS NOT NULL")

    def may_make_state(self) -> bool:
        """Returns whether this user is allowed to create the site's tables."""
        return self._is_true(
            "NOT pg_is_in_recovery() AND "
            "coalesce(has_schema_privilege(current_schema(), 'CREATE'), "
            "has_database_privilege(current_database(), 'CREATE'))"
        )

    def _is_true(self, condition: LiteralString) -> bool:
        try:
            with self.connect() as connection:
                connection.execute(*self._configuration(is_local=True))
                return connection.execute(f"SELECT {condition}").fetchone() == (True,)
        except psycopg.Error as error:
            raise StateError(self.describe_error(error)) from None

    def lock_key(self, name: str) -> int:
        """Returns the number of this site's advisory lock with that name."""
        return int.from_bytes(_digest(f"{self.schema} {name}")[:8]) >> 1

    def describe_error(self, error: BaseException | None) -> str:
        """Returns a one-line message for a driver's error, without the password."""
        cause = str(error).strip().partition("\n")[0]
        if password := str(self._settings.get("password") or ""):
            for spelling in (password, quote(password, safe="")):
                cause = cause.replace(spelling, "(secret)")
        if self.tls.is_imposed and re.search("SSL|certificate", cause):
            cause = f"{cause}; {ADVICE}"
        elif "query_wait_timeout" in cause:
            cause = f"{cause}; {FULL_POOL_ADVICE}"
        return f"cannot use the state in {self.where}: {cause}"


def _parse(url: str) -> dict[str, Any]:
    """Returns the settings in a URL. Raises a StateError that does not quote it."""
    # libpq's errors would leak the password: it quotes a bad URL, and splits a password at a bare @ or /.
    found = re.fullmatch(r"postgres(?:ql)?(?:\+psycopg)?://((?:[^@/]*@)?[^@]*)", url.strip())
    try:
        settings = conninfo_to_dict(f"postgresql://{found[1]}") if found else None
    except (psycopg.Error, ValueError):
        settings = None
    if settings is None or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise StateError(_NOT_A_URL)
    return dict(settings)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
