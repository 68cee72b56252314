"""Sends the work on devices to the workers of their zones. Waves, gates and the journal stay with the command."""
