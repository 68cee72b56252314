import os
import subprocess
from pathlib import Path

from tests.hosts import wait_until


class Worker:
    def __init__(self, site, zone, *options):
        self._options = options
        self.site, self.zone, self.process = site, zone, None
        self._log = site.root.parent / f"{zone}.log"

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        with self._log.open("w") as log:
            argv = ["setpriv", "--pdeathsig=KILL", *self.site.argv("worker", "--zone", self.zone, *self._options)]
            environment, root = os.environ | self.site.environment, Path(__file__).parents[2]
            self.process = subprocess.Popen(argv, cwd=root, env=environment, stderr=log, stdout=log)
        return self

    def ready(self):
        wait_until(lambda: "serving the zone" in self.log or self.process.poll() is not None, "the worker is up")
        assert self.process.poll() is None, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()
