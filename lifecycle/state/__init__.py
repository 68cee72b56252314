"""What is remembered between commands: the journal, baselines and snapshots."""
