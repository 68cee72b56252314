"""The tools that write to targets, each behind the engine's owner protocol."""
