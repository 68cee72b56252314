"""Stores what must last between commands, in SQLite or PostgreSQL: runs, baselines, snapshots, holds and drift."""
