import pytest


def in_soak(values):
    """Parameters that only `make soak` runs."""
    return [pytest.param(value, marks=pytest.mark.soak) for value in values]
