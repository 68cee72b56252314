"""The state's schema. A change here needs a migration in migrations/versions."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    false,
)

from lifecycle.state.columns import DisplayText, ExactText, Model, UtcDateTime
from lifecycle.state.rows import RunOrigin

metadata = MetaData()

# One row. It tells whether a passphrase is right, and after an import it holds the encrypted master key.
key_check = Table(
    "key_check",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("salt", LargeBinary, nullable=False),
    Column("proof", String(64), nullable=False),
    Column("wrapped", LargeBinary),
)

# The vault: everything read from a target or meant for one. Each value is encrypted, and stored only once.
blobs = Table(
    "blobs",
    metadata,
    Column("id", String(64), primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

baselines = Table(
    "baselines",
    metadata,
    Column("stage", String(255), primary_key=True),
    Column("target", String(255), primary_key=True),
    Column("incarnation", ExactText),
    Column("entries", String(64), ForeignKey("blobs.id"), nullable=False, index=True),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("status", String(32), nullable=False),
    Column("actor", DisplayText, nullable=False),
    Column("started", UtcDateTime, nullable=False),
    Column("ended", UtcDateTime),
    Column("plan_digest", String(64), nullable=False),
    Column("message", DisplayText, nullable=False),
    Column("agenda", String(64), ForeignKey("blobs.id"), index=True),  # The stored plan.
    Column("origin", Model(RunOrigin)),
)

PRUNED = "pruned"
"""The status of the one row in `runs` that stands for all pruned runs."""

# A run's log, in the order in which it was written. Each row holds many entries, compressed and encrypted.
log_chunks = Table(
    "log_chunks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("name", String(32), nullable=False, unique=True),
    Column("sealed", LargeBinary, nullable=False),
)

steps = Table(
    "steps",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("wave", Integer, nullable=False),
    Column("stage", String(255), nullable=False),
    Column("target", String(255), nullable=False),
    Column("status", String(32), nullable=False),
    Column("changes", JSON, nullable=False),
    Column("way_back", String(64), ForeignKey("blobs.id"), nullable=False, index=True),  # The undo record.
    Column("message", DisplayText, nullable=False),
)

# Everything other than steps that happens in a run, in order. Rows are never changed.
run_events = Table(
    "marks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("kind", String(32), nullable=False),
    Column("wave", Integer, nullable=False),
    Column("target", String(255), nullable=False),
    Column("detail", DisplayText, nullable=False),
    Column("actor", DisplayText, nullable=False),
    Column("at", UtcDateTime, nullable=False),
)

holds = Table(
    "holds",
    metadata,
    Column("target", String(255), primary_key=True),
    Column("kind", String(255), primary_key=True),
    Column("key", ExactText, primary_key=True),
    Column("reason", DisplayText, nullable=False),
    Column("actor", DisplayText, nullable=False),
    Column("since", UtcDateTime, nullable=False),
    Column("until", UtcDateTime),
    Column("retired", Boolean, nullable=False, server_default=false()),
)

# One row for each time that a resource drifted, or a target could not be read. It holds names, and no values.
episodes = Table(
    "episodes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("stage", String(255), nullable=False),
    Column("target", String(255), nullable=False),
    Column("kind", String(255), nullable=False),
    Column("key", ExactText, nullable=False),
    Column("first_seen", UtcDateTime, nullable=False),
    Column("last_seen", UtcDateTime, nullable=False),
    Column("ended", UtcDateTime, index=True),
    Column("outcome", String(32)),
    Column("told", Boolean, nullable=False),
    Column("repair", String(32)),
    Column("repair_note", DisplayText),
)

scans = Table(
    "scans",
    metadata,
    Column("stage", String(255), primary_key=True),
    Column("number", Integer, nullable=False),
    Column("started", UtcDateTime, nullable=False),
    Column("last_good", UtcDateTime),
)

# Notifications that have not been delivered yet.
outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("channel", String(255), nullable=False),
    Column("news", JSON, nullable=False),
    Column("made", UtcDateTime, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", DisplayText),
)

# Facts about a target that belong to no run, such as the serial numbers of its parts. They are not encrypted.
notes = Table(
    "notes",
    metadata,
    Column("topic", String(255), primary_key=True),
    Column("target", String(255), primary_key=True),
    Column("value", JSON, nullable=False),
)

# Used in PostgreSQL only. The lock itself is an advisory lock. `holder` is cleared on release, and stays after a crash.
locks = Table(
    "locks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("epoch", BigInteger, nullable=False),
    Column("holder", Text),
    Column("last_write", String(32)),
)

files = Table(
    "files",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

# The requests that have been sent to workers, encrypted. Their progress and results are in DBOS's tables.
tasks = Table(
    "tasks",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("zone", Text, nullable=False),
    Column("sender", Text),
    Column("version", Text, nullable=False),
    Column("sent", UtcDateTime, nullable=False),
    Column("request", LargeBinary, nullable=False),
)

# The latest heartbeat of each zone's worker.
workers = Table(
    "workers",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("seen", UtcDateTime, nullable=False),
    Column("boot_id", Text),
)

TRANSIENT = ("locks", "tasks", "workers")
"""The tables that describe running processes. An export leaves them out."""
