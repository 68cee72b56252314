"""A real PgBouncer, Debian's, on a socket of its own in front of the tests' PostgreSQL."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.hosts import wait_until
from tests.postgres import PASSWORD, unprivileged

_UNPACKED = Path(sys.prefix, "pgbouncer")


class PgBouncer:
    def __init__(self, server, mode, **settings):
        if not _UNPACKED.exists():
            pytest.skip("pgbouncer is not unpacked; `make test` does that")
        self.folder, self._server = Path(tempfile.mkdtemp(prefix="lifecycle-pgbouncer-")), server
        self._settings = {"listen_port": 5432, "unix_socket_dir": self.folder, "auth_file": "users", **settings}
        # Copied, as its user may not reach the checkout.
        for file in (_UNPACKED / "usr/sbin/pgbouncer", *_UNPACKED.rglob("lib*.so.*")):
            shutil.copy(file, self.folder)
        (self.folder / "users").write_text(f'"ops" "{PASSWORD}"\n')
        self._configure(mode)
        argv = [*unprivileged(self.folder), "./pgbouncer", "pgbouncer.ini"]
        with (self.folder / "log").open("w") as log:
            environment = os.environ | {"LD_LIBRARY_PATH": str(self.folder)}
            self._process = subprocess.Popen(argv, cwd=self.folder, env=environment, stderr=log)
        self._await("process up")

    def before(self, url):
        """Returns the URL of the same database, through this pooler."""
        return url.replace(str(self._server.folder), str(self.folder))

    def switch_to(self, mode):
        """Changes the pool mode while the clients stay connected."""
        self._configure(mode)
        self._process.send_signal(signal.SIGHUP)
        self._await("re-reading config")

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder)

    def _configure(self, mode):
        lines = "".join(f"{name} = {value}\n" for name, value in (self._settings | {"pool_mode": mode}).items())
        (self.folder / "pgbouncer.ini").write_text(f"[databases]\n* = host={self._server.folder}\n[pgbouncer]\n{lines}")

    def _await(self, text):
        log = self.folder / "log"
        wait_until(lambda: text in log.read_text() or self._process.poll() is not None, f"pgbouncer says {text}")
        assert self._process.poll() is None, log.read_text()
