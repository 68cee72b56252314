"""Reads targets, and compares them with what is declared and with what was last applied."""
