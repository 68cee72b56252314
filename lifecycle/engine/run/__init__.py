"""Carries a plan out, and rolls it back."""
