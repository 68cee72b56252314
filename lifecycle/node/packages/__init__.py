"""Packages, through apt or dnf."""
