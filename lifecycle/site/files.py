"""Reads a site's files, in any encoding that an editor may have used."""

import codecs
import errno
import os
import stat
from pathlib import Path

Stamp = tuple[int, ...] | None


def read_at_most(path: Path, limit: int) -> bytes:
    """Returns up to `limit` bytes of a regular file. Raises OSError for anything else, since a pipe could block."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        if os.path.islink(path):
            raise OSError(errno.ENOENT, "it is a link to a file that does not exist") from None
        raise
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is a directory" if stat.S_ISDIR(mode) else "it is not a regular file")
    with path.open("rb") as stream:
        return stream.read(limit)


def decode_text(raw: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32. Raises UnicodeDecodeError."""
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return raw.decode("utf-32")
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    # Without a byte order mark, UTF-16 is recognised by the zero byte in its first character.
    if raw[:2].count(0) == 1 and len(raw) % 2 == 0:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    return raw.decode("utf-8-sig")


def stamp_of(path: Path) -> Stamp:
    """Returns a value that changes when the file is written, replaced, created or removed."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
