"""Labs come and go without a trace on the host."""

import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from lifecycle.errors import LifecycleError
from lifecycle.lab import api, launcher
from lifecycle.lab.layout import LabFolder
from lifecycle.site.site import Site
from tests.lab.driving import eventually, processes, running, shell, supervisor
from tests.lab.sites import make_site

pytestmark = pytest.mark.lab


def one_node(root: Path, name: str = "n1") -> Site:
    return make_site(root, site=f"name: t\nnodes: {{{name}: {{address: 10.77.0.11}}}}")


def host_state() -> object:
    return socket.if_nameindex(), Path("/proc/net/route").read_text(), Path("/proc/self/mounts").read_text()


def is_alive(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


def assert_nothing_is_left(site: Site) -> None:
    assert not launcher.cgroup_of(LabFolder.of_site(site.root)).path.exists()
    assert list((site.root / ".lifecycle").iterdir()) == []
    assert not api.down(site.root)


def test_two_labs_with_the_same_addresses_run_side_by_side(tmp_path: Path) -> None:
    before = host_state()
    with running(one_node(tmp_path / "a", "first")) as a:
        with running(one_node(tmp_path / "b", "second")) as b:
            assert (shell(a, "first", "hostname"), shell(b, "second", "hostname")) == ("first", "second")
            assert host_state() == before
        assert shell(a, "first", "systemctl is-system-running --wait") == "running"


def test_a_second_up_changes_nothing(tmp_path: Path) -> None:
    with running(one_node(tmp_path)) as site:
        first, messages = supervisor(site), list[str]()
        api.up(site, messages.append)
        assert (messages, supervisor(site)) == (["The lab is already up"], first)


def test_up_and_down_clear_away_a_crashed_lab(tmp_path: Path) -> None:
    def crash() -> list[int]:
        members = processes(site)
        os.kill(supervisor(site), signal.SIGKILL)
        eventually(lambda: not api.is_up(site.root))
        return members

    with running(one_node(tmp_path)) as site:
        members = crash()
        api.up(site, lambda _: None)
        assert shell(site, "n1", "hostname") == "n1"
        members += crash()
        (site.root / "inventory/site.yaml").write_text("{broken")
        assert api.down(site.root)
        assert not any(map(is_alive, members))
        assert_nothing_is_left(site)


def test_a_lab_ends_when_its_folder_is_deleted(tmp_path: Path) -> None:
    with running(one_node(tmp_path)) as site:
        shutil.rmtree(tmp_path / ".lifecycle")
        eventually(lambda: not processes(site), within_s=10)


def test_a_failure_half_way_cleans_up(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    site = one_node(tmp_path)
    monkeypatch.setattr(launcher, "_START_TIMEOUT_S", 0)
    with pytest.raises(LifecycleError, match="did not start"):
        api.up(site, lambda _: None)
    assert_nothing_is_left(site)


def test_up_refuses_to_replace_the_users_overlay(tmp_path: Path) -> None:
    site = one_node(tmp_path)
    (tmp_path / ".lifecycle").mkdir()
    (tmp_path / ".lifecycle/local.yaml").write_text("notice: mine\n")
    with pytest.raises(LifecycleError, match="Move it aside"):
        api.up(site, lambda _: None)
