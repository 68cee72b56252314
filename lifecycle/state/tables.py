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

from lifecycle.state.columns import Exact, Model, Moment, Prose
from lifecycle.state.rows import RunOrigin

metadata = MetaData()

key_check = Table(
    "key_check",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("salt", LargeBinary, nullable=False),
    Column("proof", String(64), nullable=False),
    Column("wrapped", LargeBinary),
)

# Everything read from or meant for a target is in here, encrypted, and stored once however many nodes share it.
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
    Column("incarnation", Exact),
    Column("entries", String(64), ForeignKey("blobs.id"), nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("status", String(32), nullable=False),
    Column("actor", Prose, nullable=False),
    Column("started", Moment, nullable=False),
    Column("ended", Moment),
    Column("plan_digest", String(64), nullable=False),
    Column("message", Prose, nullable=False),
    Column("agenda", String(64), ForeignKey("blobs.id")),
    Column("origin", Model(RunOrigin)),
)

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
    Column("way_back", String(64), ForeignKey("blobs.id"), nullable=False),
    Column("message", Prose, nullable=False),
)

# All else that happens in a run, in order. Rows are only ever added.
marks = Table(
    "marks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("run", Integer, ForeignKey("runs.id"), nullable=False, index=True),
    Column("kind", String(32), nullable=False),
    Column("wave", Integer, nullable=False),
    Column("target", String(255), nullable=False),
    Column("detail", Prose, nullable=False),
    Column("actor", Prose, nullable=False),
    Column("at", Moment, nullable=False),
)

holds = Table(
    "holds",
    metadata,
    Column("target", String(255), primary_key=True),
    Column("kind", String(255), primary_key=True),
    Column("key", Exact, primary_key=True),
    Column("reason", Prose, nullable=False),
    Column("actor", Prose, nullable=False),
    Column("since", Moment, nullable=False),
    Column("until", Moment),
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
    Column("key", Exact, nullable=False),
    Column("first_seen", Moment, nullable=False),
    Column("last_seen", Moment, nullable=False),
    Column("ended", Moment, index=True),
    Column("outcome", String(32)),
    Column("told", Boolean, nullable=False),
    Column("repair", String(32)),
    Column("repair_note", Prose),
)

scans = Table(
    "scans",
    metadata,
    Column("stage", String(255), primary_key=True),
    Column("number", Integer, nullable=False),
    Column("started", Moment, nullable=False),
    Column("last_good", Moment),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("channel", String(255), nullable=False),
    Column("news", JSON, nullable=False),
    Column("made", Moment, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("error", Prose),
)

# What is remembered of a target outside any run, such as the serials of its parts. Nothing here is secret.
notes = Table(
    "notes",
    metadata,
    Column("topic", String(255), primary_key=True),
    Column("target", String(255), primary_key=True),
    Column("value", JSON, nullable=False),
)

# Used in PostgreSQL only. The lock itself is an advisory one; `holder` is cleared when it is released in good order.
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

parcels = Table(
    "parcels",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("zone", Text, nullable=False),
    Column("sender", Text),
    Column("release", Text, nullable=False),
    Column("made", Moment, nullable=False),
    Column("question", LargeBinary, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("answer", LargeBinary),
    Column("refusal", Prose),
)

workers = Table(
    "workers",
    metadata,
    Column("zone", Text, primary_key=True),
    Column("seen", Moment, nullable=False),
    Column("boot_id", Text),
)

TRANSIENT = ("locks", "parcels", "workers")
"""The tables that are about running processes, and so are no part of an export."""
