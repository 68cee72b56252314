"""Drift over time: ignore rules, history, outliers and automatic repair."""
