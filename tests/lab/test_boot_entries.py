import pytest

from lifecycle.lab.inside.boot_entries import choose, kernel_options


@pytest.mark.parametrize(
    ("names", "chosen", "renamed"),
    [
        (["os-1-a.conf"], "os-1-a.conf", "os-1-a.conf"),
        (["os-1-a.conf", "os-2-b+1.conf"], "os-2-b+1.conf", "os-2-b+0-1.conf"),
        (["os-1-a.conf", "os-2-b+0-1.conf"], "os-1-a.conf", "os-1-a.conf"),
        (["os-9-a.conf", "os-10-b.conf"], "os-10-b.conf", "os-10-b.conf"),
        (["os-3-a+2-1.conf"], "os-3-a+2-1.conf", "os-3-a+1-2.conf"),
        (["os-1-a+0-1.conf"], "os-1-a+0-1.conf", "os-1-a+0-2.conf"),
    ],
)
def test_choice_and_counting(names: list[str], chosen: str, renamed: str) -> None:
    entry = choose(names)
    assert entry is not None
    assert (entry.name, entry.name_after_try) == (chosen, renamed)


def test_other_files_are_not_entries() -> None:
    assert choose(["notes.txt", "os-1-a.conf.tmp", "os-new-a.conf"]) is None


def test_options_come_from_every_options_line() -> None:
    text = "title root=no\noptions root=PARTUUID=ab-cd rw\n\noptions\tpanic=5\n"
    assert kernel_options(text) == {"root": "PARTUUID=ab-cd", "rw": "", "panic": "5"}
