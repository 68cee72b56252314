"""What the engine stores: baselines, undo records, plans, holds and the progress of runs."""
