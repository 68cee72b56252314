"""Secrets that Ansible reads from a path, and that must not reach the disk."""

import os
import subprocess

import pytest

from lifecycle.owners.ansible import in_memory


@pytest.mark.parametrize("lacks_memfd", [False, True])
def test_a_child_reads_the_text_and_no_named_file_has_it(tmp_path, monkeypatch, lacks_memfd):
    if lacks_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    with in_memory(path := tmp_path / "password", "sesame"):
        assert subprocess.check_output(["cat", path]) == b"sesame"
        assert (path.stat().st_nlink, path.stat().st_mode & 0o777) == (0, 0o600)
