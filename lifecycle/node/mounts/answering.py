"""Checks whether mounts answer, in processes that are abandoned if they hang."""

import contextlib
import errno
import os
import select
import signal
import time
from typing import Dict, List, Optional

SECONDS_FOR_A_MOUNT = 10
_unanswered: Dict[str, int] = {}
"""By mount point, the pipe of an earlier check that still hangs. No second check is started for it."""


def mount_errors(paths: List[str]) -> Dict[str, Optional[int]]:
    """Returns 0 for a mount that answers, the number of its error, or None if it hangs. All are asked at once."""
    for path, pipe in list(_unanswered.items()):
        if select.select([pipe], [], [], 0)[0]:
            os.close(_unanswered.pop(path))
    errors: Dict[str, Optional[int]] = dict.fromkeys(paths)
    waiting = {_ask_mount(path): path for path in paths if path not in _unanswered}
    deadline = time.monotonic() + SECONDS_FOR_A_MOUNT
    while waiting and time.monotonic() < deadline:
        for pipe in select.select(list(waiting), [], [], max(0, deadline - time.monotonic()))[0]:
            output, path = os.read(pipe, 1), waiting.pop(pipe)
            errors[path] = output[0] if output else None
            os.close(pipe)
    _unanswered.update({path: pipe for pipe, path in waiting.items()})
    return errors


def mount_error(path: str) -> int:
    """Returns the mount's errno, or 0 if it answers, even with a refusal. Only statfs is sure to ask the server."""
    try:
        os.stat(path.encode())
        os.statvfs(path.encode())
    except OSError as error:
        return 0 if error.errno in (errno.EACCES, errno.EPERM, errno.ENOSYS) else error.errno or errno.EIO
    return 0


def _ask_mount(path: str) -> int:
    """Starts a check, and returns the pipe for its answer. The process is detached, and ends itself."""
    reading, writing = os.pipe()
    parent = os.fork()
    if not parent:
        try:
            if not os.fork():
                # sshd would keep the session open for whatever holds its pipes.
                for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {writing}:
                    with contextlib.suppress(OSError):
                        os.close(descriptor)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(SECONDS_FOR_A_MOUNT)
                os.write(writing, bytes([mount_error(path)]))
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(parent, 0)
    return reading
