"""Checks and loads well-known configuration files, such as those of sshd. A site does not declare this kind."""
