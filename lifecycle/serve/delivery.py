"""Delivers the queued notifications: in order, and at least once."""

import contextlib
import logging
from functools import partial

from lifecycle.engine.locks import exclusive_lock
from lifecycle.engine.workspace import Workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.log import logged
from lifecycle.report.drift.notification import notification
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.drift import Channel
from lifecycle.site.fields import is_reference
from lifecycle.site.references import References
from lifecycle.state.drift_log import QueuedNotification
from lifecycle.state.lock import LockedError

log = logging.getLogger(__name__)
_TIMEOUT = 10

# Its messages quote URLs, which hold tokens.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())


def deliver_all(workspace: Workspace) -> dict[str, str]:
    """Delivers to all channels in parallel. Returns the error of each channel that still has messages waiting."""
    errors = run_in_parallel({name: partial(deliver, workspace, name) for name in workspace.site.drift.notify})
    return {name: error for name, error in errors.items() if error}


def deliver(workspace: Workspace, channel: str) -> str | None:
    """Empties a channel's queue. Returns at the first error, so that "cleared" never overtakes "appeared"."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(exclusive_lock(workspace, f"notify-{channel[:200]}", "notify", "the channel is served"))
        except LockedError:
            return None  # Another process is delivering them.
        while True:
            with workspace.store.drift_log() as drift_log:
                message = drift_log.next_queued(channel)
            if message is None:
                return None
            # Resolved anew for each message, so that a replaced token works without a restart.
            references = References(workspace.site.root, vault_password=workspace.site.ansible.vault_password)
            error = _send(workspace.site.drift.notify[channel], references, message)
            with workspace.store.drift_log(writing=True) as drift_log:
                drift_log.record_delivery(message, error)
            if error:
                return error


def _send(channel: Channel, references: References, message: QueuedNotification) -> str | None:
    try:
        if channel.apprise:
            return _through_apprise(references.text(channel.apprise), message)
        assert channel.webhook is not None
        url = references.text(channel.webhook).strip() if is_reference(channel.webhook) else channel.webhook
        return _post(url, references.text(channel.token).strip() if channel.token else None, message)
    except ProblemError as error:
        return error.cause


def _through_apprise(urls: str, message: QueuedNotification) -> str | None:
    import apprise

    services = apprise.Apprise()
    if not services.add(urls):
        return "Apprise does not know this kind of URL"
    if len(services) > 1:  # If one failed, every retry would notify the others again.
        return "it holds several URLs; give each a channel of its own"
    title, text, level = notification(message.payload)
    with logged(log, "Apprise", f"send {title!r}") as exchange:
        sent = services.notify(text, title, apprise.NotifyType(level), body_format=apprise.NotifyFormat.TEXT)
        exchange.result = "delivered" if sent else "not delivered"
    return None if sent else "Apprise could not deliver it"


def _post(url: str, token: str | None, message: QueuedNotification) -> str | None:
    from lifecycle.host import http

    title, text, _ = notification(message.payload)
    body = message.payload | {"text": f"{title}\n{text}"}
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        # Redirects are not followed: one would turn the request into a GET, which succeeds and delivers nothing.
        response = http.request(
            "POST", url, json=body, headers=headers, timeout=_TIMEOUT, max_bytes=None, log_as="webhook"
        )
    except http.TlsError:
        return "TLS failed, or the certificate is not trusted"
    except http.ConnectError:
        return "cannot connect"
    except http.HttpError as error:
        return str(error)
    return None if response.ok else f"the answer was HTTP {response.status}"
