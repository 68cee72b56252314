"""From an HTTP server to a part of a disk."""

import contextlib
import hashlib
import http.client
import itertools
import random
import socket
import subprocess
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from lifecycle.errors import TargetError
from lifecycle.node.slots import transfer
from lifecycle.stages.imaging.slots.server import serving
from tests.stages.imaging.flaky_server import flaky_server

MIB = 2**20
ROOM = 12 * MIB


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    (folder / "root").mkdir()
    (folder / "root/noise").write_bytes(random.Random(1).randbytes(6 * MIB))
    subprocess.run(["/usr/sbin/mkfs.ext4", "-q", "-d", folder / "root", folder / "image", "10M"], check=True)
    plain = (folder / "image").read_bytes()
    packed = subprocess.run(["zstd", "-c"], input=plain, capture_output=True, check=True).stdout
    return SimpleNamespace(plain=plain, packed=packed, digest=f"sha256:{hashlib.sha256(plain).hexdigest()}")


@pytest.fixture
def disk(tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "PAUSES", (0, 0))
    path, given_up = tmp_path / "disk", []
    path.write_bytes(b"\xaa" * (ROOM + 2 * MIB))

    def write(url, digest, room=ROOM):
        try:
            with contextlib.closing(transfer.unpacked(transfer.fetch(url, True, None))) as chunks:
                transfer.write_image(chunks, str(path), MIB, room, digest, lambda: given_up.append(True))
        finally:
            assert set(path.read_bytes()[:MIB] + path.read_bytes()[MIB + room :]) == {0xAA}

    return SimpleNamespace(write=write, slot=lambda: path.read_bytes()[MIB:-MIB], given_up=given_up)


@pytest.mark.parametrize("form", ["plain", "packed"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_transfer_goes_on_where_it_stopped(image, disk, form, ranges):
    with flaky_server(getattr(image, form), [1000, 0, 2 * MIB, 3 * MIB], ranges=ranges) as (url, starts):
        disk.write(url, image.digest)
    assert disk.slot().startswith(image.plain)
    assert starts == ([0, 1000, 1000, 1000 + 2 * MIB, 1000 + 5 * MIB] if ranges else [0] * 5)


def test_a_transfer_that_is_cut_for_good_leaves_no_filesystem(image, disk):
    with (
        flaky_server(image.plain, itertools.chain([9 * MIB], itertools.repeat(0))) as (url, _),
        pytest.raises(OSError, match=f"cut after {9 * MIB} bytes"),
    ):
        disk.write(url, image.digest)
    assert set(disk.slot()[:MIB]) == {0}


def test_another_digest_leaves_no_filesystem(image, disk):
    with flaky_server(image.packed, []) as (url, _), pytest.raises(OSError, match=f"is {image.digest}, not sha256:00"):
        disk.write(url, "sha256:00")
    assert set(disk.slot()[:MIB]) == {0}


def test_a_disk_that_loses_a_write_fails_the_read_back(image, disk, monkeypatch):
    flush = transfer._flush

    def lossy(stream, offset, length):
        flush(stream, offset, length)
        with open(stream.name, "r+b") as same:
            same.seek(offset + 9 * MIB)
            same.write(b"rot")

    monkeypatch.setattr(transfer, "_flush", lossy)
    with flaky_server(image.packed, []) as (url, _), pytest.raises(OSError, match="reads back as"):
        disk.write(url, image.digest)


@pytest.mark.parametrize(
    ("what", "message"), [("missing", "404"), ("qcow2", "not an ext4"), ("large", "larger than the slot's 8 MiB")]
)
def test_the_earlier_image_is_kept_for_one_that_cannot_work(image, disk, what, message):
    content = b"QFI\xfb" + bytes(MIB) if what == "qcow2" else image.packed
    with flaky_server(content, []) as (url, _), pytest.raises(OSError, match=message):
        disk.write(url + "s" * (what == "missing"), image.digest, 8 * MIB)
    assert (disk.given_up, set(disk.slot())) == ([], {0xAA})


def test_a_capped_transfer_waits_for_its_share(monkeypatch):
    clock = [100.0]
    stand_in = SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr(transfer, "time", stand_in)
    with flaky_server(bytes(6 * MIB), []) as (url, _):
        assert sum(map(len, transfer.fetch(url, True, 2))) == 6 * MIB
    assert clock == [pytest.approx(103)]


@pytest.mark.parametrize(
    ("asked", "status", "body", "told"),
    [
        (None, 200, b"0123456789", None),
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=0-0", 206, b"0", "bytes 0-0/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-3", 206, b"789", "bytes 7-9/10"),
        ("bytes=-30", 206, b"0123456789", "bytes 0-9/10"),
        ("bytes=10-", 416, b"", "bytes */10"),
        ("bytes=-0", 416, b"", "bytes */10"),
        ("bytes=4-2", 200, b"0123456789", None),
        ("bytes=0-1,4-5", 200, b"0123456789", None),
    ],
)
def test_our_server_answers_ranges_on_one_connection(tmp_path, asked, status, body, told):
    (file := tmp_path / "dé ploy.iso").write_bytes(b"0123456789")
    with serving("127.0.0.1", 0, [file]) as urls:
        url = urlsplit(urls[file])
        assert url.path.endswith("/d__ploy.iso")
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            for method, expected in (("HEAD", b""), ("GET", body), ("GET", body)):
                connection.request(method, url.path, headers={"Range": asked} if asked else {})
                answer = connection.getresponse()
                assert (answer.status, answer.read(), answer.getheader("Content-Range")) == (status, expected, told)
                assert answer.getheader("Content-Length") == str(len(body))


@pytest.mark.parametrize(("asked", "said"), [("close", "close"), ("keep-alive", None)])
def test_our_server_says_when_it_closes_a_connection(tmp_path, asked, said):
    (file := tmp_path / "image").write_bytes(b"x")
    with serving("127.0.0.1", 0, [file]) as urls:
        url = urlsplit(urls[file])
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.request("GET", url.path, headers={"Connection": asked})
            answer = connection.getresponse()
            assert (answer.read(), answer.getheader("Connection")) == (b"x", said)


def test_our_server_offers_only_its_files_on_only_its_address_and_only_for_a_while(tmp_path):
    (file := tmp_path / "image").write_bytes(b"x")
    (tmp_path / "secret").write_bytes(b"y")
    with serving("127.0.0.1", 0, [file]) as urls:
        url = urlsplit(urls[file])
        connection = http.client.HTTPConnection(url.netloc)

        def status_of(path):
            connection.request("HEAD", path)
            with connection.getresponse() as answer:
                return answer.status

        others = ["/", "/image", url.path.replace("image", "secret"), f"{url.path}/../secret"]
        assert list(map(status_of, [url.path, *others])) == [200, 404, 404, 404, 404]
        with socket.socket() as elsewhere:
            elsewhere.bind(("127.0.0.2", url.port))
        with pytest.raises(TargetError, match="in use"), serving("127.0.0.1", url.port, [file]):
            pass
    with contextlib.closing(connection):
        assert status_of(url.path) == 404
