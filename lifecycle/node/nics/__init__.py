"""The NICs' settings for RoCE."""
