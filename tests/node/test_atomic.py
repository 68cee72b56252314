"""The one way to replace a file on a device."""

import errno
import os

import pytest

from lifecycle.node.atomic import replace_file, store_text


def test_a_file_keeps_its_mode_and_a_new_one_gets_the_given_one(tmp_path):
    replace_file(tmp_path / "a", "one", 0o640)
    replace_file(tmp_path / "a", "Größe \udcff", 0o666)
    assert ((tmp_path / "a").read_bytes(), (tmp_path / "a").stat().st_mode) == ("Größe ".encode() + b"\xff", 0o100640)


@pytest.mark.parametrize("target", ["/dev/null", "nothing"])
def test_a_link_to_what_is_no_file_gives_no_mode(tmp_path, target):
    (tmp_path / "unit").symlink_to(target)
    replace_file(tmp_path / "unit", "text")
    assert (tmp_path / "unit").lstat().st_mode == 0o100644


def test_the_content_is_on_disk_before_it_has_the_name_and_then_the_name_is(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_ino, os.listdir(tmp_path))))
    replace_file(tmp_path / "a", "text")
    (content, names_then), folder = flushed
    assert (content, "a" in names_then) == ((tmp_path / "a").stat().st_ino, False)
    assert folder == (tmp_path.stat().st_ino, ["a"])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "rename", fail)
    with pytest.raises(OSError, match="No space"):
        replace_file(tmp_path / "a", "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_storing_follows_a_link_and_makes_its_folder(tmp_path):
    (tmp_path / "link").symlink_to("folder/file")
    store_text(str(tmp_path / "link"), "text")
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "folder/file").read_text()) == (True, "text")
