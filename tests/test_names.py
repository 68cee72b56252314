from fnmatch import fnmatchcase

import pytest
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.names import MAX_EXPANSION, expand, fold, matches, size_of, split_list


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("head", "head"),
        ("gpu[08-10]", "gpu08 gpu09 gpu10"),
        ("gpu[9-10]", "gpu9 gpu10"),
        ("gpu[099-100]", "gpu099 gpu100"),
        ("gpu[0-1]", "gpu0 gpu1"),
        ("gpu[7,1,3-4]", "gpu7 gpu1 gpu3 gpu4"),
        ("gpu[1, 3 - 4]", "gpu1 gpu3 gpu4"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("2001:db8::[9-10]", "2001:db8::9 2001:db8::10"),
        ("https://[2001:db8::1]", "https://[2001:db8::1]"),
        ("https://[2001:db8::[1-2]]:443", "https://[2001:db8::1]:443 https://[2001:db8::2]:443"),
    ],
)
def test_a_range_expands_in_the_order_it_is_written(pattern, names):
    assert expand(pattern) == names.split()
    assert size_of(pattern) == len(names.split())


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("gpu[04-01]", "backwards"),
        ("gpu[01-4]", "padded"),
        ("gpu[1-04]", "padded"),
        ("gpu[1-]", "bad range"),
        ("gpu[1,,2]", "bad range"),
        ("gpu[1-2-3]", "bad range"),
        ("gpu[1-999999999999]", "limit"),
        (f"gpu[0-{MAX_EXPANSION}]", "limit"),
        ("n[1-300]x[1-300]", "limit"),
        pytest.param("x" * 10**6 + "[1-60000]", "longer", id="long"),
    ],
)
def test_a_bad_range_is_refused(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        expand(pattern)


def test_names_fold_into_ranges():
    assert fold(["gpu03", "head", "gpu01", "gpu02", "gpu07", "gpu01"]) == "gpu[01-03,07],head"
    assert fold(expand("r[1-2]n[1-8]")) == "r[1-2]n[1-8]"
    assert fold([]) == ""


def test_lists_split_outside_brackets_only():
    assert split_list("gpu[1,3], head ,r[1,2]n[3,4]") == ["gpu[1,3]", "head", "r[1,2]n[3,4]"]
    assert split_list("a,") == ["a", ""]
    assert split_list("") == [""]


@given(st.sets(st.from_regex(r"(gpu|r[12]n|a-|r0[12]\.)?[0-2]{1,3}(-ib|\.pod[12])?|head", fullmatch=True), min_size=1))
def test_folding_and_expanding_gives_the_names_back(names):
    folded = fold(names)
    assert sorted(name for part in split_list(folded) for name in expand(part)) == sorted(names)
    assert set(NodeSet(folded, resolver=RESOLVER_NOGROUP)) == names


@given(st.text("aB/.|\n", max_size=4), st.lists(st.text("aB/.|*?[]!", max_size=4), max_size=3))
def test_several_patterns_match_as_each_does_alone(text, patterns):
    assert matches(text, patterns) == any(fnmatchcase(text, pattern) for pattern in patterns)
