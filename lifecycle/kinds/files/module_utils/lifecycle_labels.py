"""Sets SELinux labels on what a module creates. It would otherwise get that of its folder or temporary file."""

import errno
import os
from typing import Optional


def give_default_label(path: bytes, final_path: Optional[bytes] = None) -> None:
    """Sets the label that the installed policy has for `final_path`, even while SELinux is disabled."""
    if not os.path.exists("/etc/selinux/config"):
        return
    folder, name = os.path.split(final_path or path)
    try:
        from ansible.module_utils.compat.selinux import matchpathcon

        label = matchpathcon(os.path.join(os.path.realpath(folder), name), os.lstat(path).st_mode)[1]
        os.setxattr(path, "security.selinux", label.encode() + b"\0", follow_symlinks=False)
    except ImportError:
        pass
    except OSError as error:
        # The policy has no label for it, or the file system takes none, or we are not root.
        if error.errno not in (errno.ENOENT, errno.ENOTSUP) and os.geteuid() == 0:
            raise


def make_folders(path: bytes) -> None:
    if not os.path.isdir(path):
        make_folders(os.path.dirname(path))
        os.mkdir(path, 0o755)
        give_default_label(path)
