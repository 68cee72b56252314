"""systemd units, and the restarts that files trigger."""
