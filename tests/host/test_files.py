import os

import pytest

from lifecycle.host.files import move_durably, write_durably


@pytest.mark.parametrize(("arguments", "mode"), [((), 0o600), ((0o664,), 0o664), ((None,), 0o640)])
def test_a_file_is_replaced_with_the_mode_asked_for(tmp_path, arguments, mode):
    path = tmp_path / ("n" * 255)
    path.write_text("old")
    umask = os.umask(0o027)
    try:
        write_durably(path, "new", *arguments)
    finally:
        os.umask(umask)
    assert (path.read_text(), path.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("new", mode, [path])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    (path := tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        write_durably(path, b"new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_finished_file_is_moved_into_place(tmp_path):
    (source := tmp_path / "draft").write_text("new")
    (path := tmp_path / "file").write_text("old")
    move_durably(source, path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])
