"""Turns a scan into a plan: its steps, its waves and the consent that it needs."""
