"""Sets SELinux labels on what we create. It would otherwise get that of its folder or temporary file."""

import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Optional


def give_default_label(path: bytes, final_path: "Optional[bytes]" = None) -> None:
    """Sets the label that the installed policy has for `final_path`, even while SELinux is disabled."""
    if not os.path.exists("/etc/selinux/config"):
        return
    folder, name = os.path.split(final_path or path)
    try:
        label = _default_label(os.path.join(os.path.realpath(folder), name), os.lstat(path).st_mode)
        if label:
            os.setxattr(path, "security.selinux", label + b"\0", follow_symlinks=False)
    except OSError as error:
        # The policy has no label for it, or the file system takes none, or we are not root.
        if error.errno not in (errno.ENOENT, errno.ENOTSUP) and os.geteuid() == 0:
            raise


def _default_label(path: bytes, mode: int) -> "Optional[bytes]":
    """Asks libselinux. Returns None if that is not installed."""
    import ctypes

    try:
        library = ctypes.CDLL("libselinux.so.1", use_errno=True)
    except OSError:
        return None
    label = ctypes.c_char_p()
    if library.matchpathcon(path, ctypes.c_uint(mode), ctypes.byref(label)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return label.value


def make_folders(path: bytes) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path))
        os.mkdir(path, 0o755)
        give_default_label(path)
