"""How `pytest -n auto --dist loadgroup` shares the tests out: the lab's as one group, and the others by file."""

import os

import pytest

# A long file that started last would run on alone.
_LONG = ("test_every_kind", "test_random_operations", "test_activation", "test_tenants", "test_commands")
_WITH_PULUMI = ("test_tenants", "test_program")
_BESIDE_THE_LAB = 5
_groups = pytest.StashKey[str]()


def pytest_xdist_auto_num_workers():
    """More than there are cores, since tests often wait."""
    return min(len(os.sched_getaffinity(0)) + 2, 8)


def pytest_configure(config):
    config.option.loadscopereorder = False


def _group_of(item):
    if named := item.get_closest_marker("xdist_group"):
        return named.args[0]
    if item.get_closest_marker("lab"):
        return "lab"  # A machine has one at a time.
    if "kubernetes" in item.fixturenames:
        return "pulumi" if item.path.stem in _WITH_PULUMI else "kubernetes"  # Each group starts a control plane.
    return item.nodeid.partition("::")[0].removeprefix("tests/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    ranks = {"lab": 0, "kubernetes": 1, "pulumi": 1}
    for item in items:
        item.stash[_groups] = group = _group_of(item)
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group))
        rank = 2 if item.path.stem in _LONG else 3 if item.get_closest_marker("sshd") else 4
        ranks[group] = min(rank, ranks.get(group, rank))
    items.sort(key=lambda item: ranks[item.stash[_groups]])


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """The lab's group is the longest, so the other workers yield to it."""
    if item.stash.get(_groups, "lab") != "lab":
        os.nice(max(0, _BESIDE_THE_LAB - os.nice(0)))
