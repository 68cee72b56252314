"""Fetches an image, and writes it to a part of a disk."""

import contextlib
import hashlib
import http.client
import os
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Generator, Iterator, List, Optional

from lifecycle.node.commands import start

CHUNK = 4 * 2**20
PAUSES = (1, 2, 4, 8)
"""The seconds between attempts that receive nothing."""
STALL_SECONDS = 60
_FLUSH_EVERY = 16 * CHUNK
_EXT_MAGIC = (slice(1080, 1082), b"\x53\xef")


class TransferError(OSError):
    pass


def fetch(url: str, direct: bool, mib_per_second: Optional[float]) -> Iterator[bytes]:
    """Yields the content at `url`, and resumes a transfer that is cut. `direct` ignores the node's proxy."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if direct else None))
    received, pauses = 0, list(PAUSES)
    while True:
        try:
            for piece in _paced(_from(opener, url, received), mib_per_second):
                received, pauses = received + len(piece), list(PAUSES)
                yield piece
            return
        except (OSError, http.client.HTTPException) as error:
            is_final = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if is_final or not pauses:
                why = error if isinstance(error, urllib.error.HTTPError) else getattr(error, "reason", error)
                what = f"the transfer was cut after {received} bytes" if received else "the image cannot be fetched"
                raise TransferError(f"{what}: {why}") from None
            time.sleep(pauses.pop(0))


def _from(opener: Any, url: str, first: int) -> Iterator[bytes]:
    headers = {"Range": f"bytes={first}-"} if first else {}
    request = urllib.request.Request(urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
    with opener.open(request, timeout=STALL_SECONDS) as response:
        to_skip = 0 if response.status == 206 else first
        for piece in iter(lambda: response.read1(CHUNK), b""):
            if len(piece) > to_skip:
                yield piece[to_skip:]
            to_skip = max(0, to_skip - len(piece))
        if response.length or to_skip:
            raise TransferError("the server closed the connection early")


def _paced(pieces: Iterator[bytes], mib_per_second: Optional[float]) -> Iterator[bytes]:
    due = time.monotonic()
    for piece in pieces:
        if mib_per_second:
            # Time that was lost to a stall is not made up for by a burst.
            due = max(due, time.monotonic() - 1) + len(piece) / (mib_per_second * 2**20)
            time.sleep(max(0, due - time.monotonic()))
        yield piece


def unpacked(pieces: Iterator[bytes]) -> Generator[bytes, None, None]:
    pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # With -f, zstd passes an image that is not compressed through.
    zstd: Any = start(["zstd", "-dcf", "--long=31"], **pipes)
    failures: List[Exception] = []

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), zstd.stdin:
            try:
                for piece in pieces:
                    zstd.stdin.write(piece)
            except BrokenPipeError:
                pass
            except Exception as error:
                failures.append(error)

    threading.Thread(target=feed, daemon=True).start()
    with zstd.stdout, zstd.stderr, ThreadPoolExecutor(1) as reader:
        try:
            coming = reader.submit(zstd.stdout.read, CHUNK)
            while coming.result():
                # zstd unpacks the next chunk while this one is written.
                chunk, coming = coming.result(), reader.submit(zstd.stdout.read, CHUNK)
                if not failures:
                    yield chunk
            if failures:
                raise failures[0]
            complaint = zstd.stderr.read().decode(errors="replace").strip()
            if zstd.wait():
                raise TransferError(f"the image cannot be unpacked: {complaint}")
        finally:
            zstd.kill()
            zstd.wait()


def check_head(head: bytes, room: int) -> None:
    """Raises TransferError unless `head` begins an ext4 file system that fits into `room` bytes."""
    if head[_EXT_MAGIC[0]] != _EXT_MAGIC[1]:
        raise TransferError("the image is not an ext4 filesystem, plain or zstd-compressed; nothing was written")
    if _filesystem_size(head) > room:
        raise TransferError(f"the image is larger than the slot's {room >> 20} MiB; nothing was written")


def write_image(
    chunks: Iterator[bytes], path: str, offset: int, room: int, digest: str, before_writing: Callable[[], None]
) -> None:
    """Writes an image, and reads it back.

    The superblock is written last, so an image that is cut short or has a wrong digest is not a file system.
    """
    head = next(chunks, b"")
    check_head(head, room)
    before_writing()
    received, length = hashlib.sha256(head), len(head)
    with open(path, "r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(min(length, room)))
        _flush(stream, offset, room)
        for chunk in chunks:
            length += len(chunk)
            if length > room:
                raise TransferError(f"the image is larger than the slot's {room >> 20} MiB")
            received.update(chunk)
            stream.write(chunk)
            if length % _FLUSH_EVERY == 0:
                _flush(stream, offset, room)
        if f"sha256:{received.hexdigest()}" != digest:
            raise TransferError(f"the image that was fetched is sha256:{received.hexdigest()}, not {digest}")
        _flush(stream, offset, room)
        stream.seek(offset)
        stream.write(head[:room])
        _flush(stream, offset, room)
    found = read_back(path, offset, length)
    if found != digest:
        raise TransferError(f"the image that was written reads back as {found}, not {digest}")


def _filesystem_size(head: bytes) -> int:
    blocks, block_shift = (int.from_bytes(head[at : at + 4], "little") for at in (1028, 1048))
    return blocks * 1024 << min(block_shift, 6)


def _flush(stream: Any, offset: int, length: int) -> None:
    """Flushes and empties the cache: running jobs need the memory, and the read-back must come from the disk."""
    stream.flush()
    os.fsync(stream.fileno())
    os.posix_fadvise(stream.fileno(), offset, length, os.POSIX_FADV_DONTNEED)


def read_back(path: str, offset: int, length: int) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        stream.seek(offset)
        for done in range(0, length, CHUNK):
            digest.update(stream.read(min(CHUNK, length - done)))
            os.posix_fadvise(stream.fileno(), offset + done, CHUNK, os.POSIX_FADV_DONTNEED)
    return "sha256:" + digest.hexdigest()
