"""What the engine stores: baselines, undo records, and the settings and progress of runs."""
