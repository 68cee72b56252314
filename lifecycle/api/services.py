"""The methods that keep running: scheduled scans, and a zone's worker."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from lifecycle.api.session import SiteBase, errors_of, require_reference

if TYPE_CHECKING:
    from lifecycle.serve.web import ListenAddress

DEFAULT_ADDRESS = "127.0.0.1:9753"


class Services(SiteBase):
    def serve(self, say: Callable[[str], None], *, listen: str = DEFAULT_ADDRESS, token: str | None = None) -> None:
        """Scans on schedule, notifies, and serves a web page and metrics, until KeyboardInterrupt.

        `say` gets a line for each scan and problem. `token` is a reference, and is needed on any address but loopback.
        """
        from lifecycle.engine.locks import exclusive_lock
        from lifecycle.serve.daemon import Daemon
        from lifecycle.serve.watched_site import WatchedSite
        from lifecycle.serve.web import serving

        address = _checked_address(listen, token)
        with contextlib.closing(WatchedSite(self.root, self._catalog)) as watched:
            workspace = watched.workspace
            self._references["serve"] = workspace.references
            with errors_of("--token"):
                secret = workspace.references.text(token).strip() if token else None
            daemon = Daemon(watched, lambda text: say(watched.workspace.references.redact(text)))
            with (
                exclusive_lock(workspace, "serve", "serve", "the site is served"),
                serving(daemon.cache, address, secret) as bound,
                contextlib.suppress(KeyboardInterrupt),
            ):
                say(f"serving {workspace.site.name} on http://{bound}/")
                daemon.run()

    def serve_unit(self, *, listen: str = DEFAULT_ADDRESS, token: str | None = None) -> str:
        """Returns a systemd unit that runs `lifecycle serve`."""
        from lifecycle.serve.systemd import unit

        address = _checked_address(listen, token)
        with self._open("serve") as workspace:
            return unit(workspace.site, ["--listen", str(address), *(["--token", token] if token else [])])

    def run_worker(self, zone: str, say: Callable[[str], None]) -> None:
        """Does the scans and changes of one zone until a signal comes.

        Unlike the other methods, this takes over the process: it handles signals, so it needs the main thread, and
        DBOS's threads outlast it, so end the process afterwards.
        """
        from lifecycle.workers.service import check_zone, serve_zone

        with self._open("worker") as workspace:
            check_zone(workspace.site, zone)
            serve_zone(workspace, zone, say)

    def worker_unit(self, zone: str) -> str:
        """Returns a systemd unit that runs `lifecycle worker` for a zone."""
        from lifecycle.serve.systemd import unit
        from lifecycle.workers.service import check_zone

        with self._open("worker") as workspace:
            check_zone(workspace.site, zone)
            return unit(workspace.site, ["--zone", zone], zone=zone)


def _checked_address(listen: str, token: str | None) -> "ListenAddress":
    from lifecycle.serve.web import ListenAddress

    address = ListenAddress.parse(listen)
    address.check(has_token=token is not None)
    if token is not None:
        require_reference("--token", token)
    return address
