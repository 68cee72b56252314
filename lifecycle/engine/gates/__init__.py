"""The gates of rollout.yaml."""
