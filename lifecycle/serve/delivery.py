"""Delivers the notifications that are owed: in order, and at least once."""

import contextlib
import logging
from functools import partial

from lifecycle.engine.locks import sole_holder
from lifecycle.engine.workspace import Workspace
from lifecycle.host.parallel import run_in_parallel
from lifecycle.report.drift.notification import notification
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.drift import Channel
from lifecycle.site.fields import is_reference
from lifecycle.site.references import References
from lifecycle.state.drift_log import Message
from lifecycle.state.lock import LockedError

_TIMEOUT = 10

# Its messages quote URLs, which hold tokens.
logging.getLogger("apprise").propagate = False
logging.getLogger("apprise").addHandler(logging.NullHandler())


def deliver_all(workspace: Workspace) -> dict[str, str]:
    """Says why channels still have messages waiting. One that hangs does not hold up the others."""
    errors = run_in_parallel({name: partial(deliver, workspace, name) for name in workspace.site.drift.notify})
    return {name: error for name, error in errors.items() if error}


def deliver(workspace: Workspace, channel: str) -> str | None:
    """Stops at the first failure, so that "cleared" never overtakes "appeared"."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(sole_holder(workspace, f"notify-{channel[:200]}", "notify", "the channel is served"))
        except LockedError:
            return None  # Another process is at it.
        while True:
            with workspace.store.drift_log() as log:
                message = log.next_owed(channel)
            if message is None:
                return None
            error = _send(workspace.site.drift.notify[channel], References(workspace.site.root), message)
            with workspace.store.drift_log(writing=True) as log:
                log.settle(message, error)
            if error:
                return error


def _send(channel: Channel, references: References, message: Message) -> str | None:
    try:
        if channel.apprise:
            return _through_apprise(references.text(channel.apprise), message)
        assert channel.webhook is not None
        url = references.text(channel.webhook).strip() if is_reference(channel.webhook) else channel.webhook
        return _post(url, references.text(channel.token).strip() if channel.token else None, message)
    except ProblemError as error:
        return error.cause


def _through_apprise(urls: str, message: Message) -> str | None:
    import apprise

    services = apprise.Apprise()
    if not services.add(urls):
        return "Apprise does not know this kind of URL"
    if len(services) > 1:  # If one failed, every retry would tell the others again.
        return "it holds several URLs; give each a channel of its own"
    title, text, level = notification(message.news)
    sent = services.notify(text, title, apprise.NotifyType(level), body_format=apprise.NotifyFormat.TEXT)
    return None if sent else "Apprise could not deliver it"


def _post(url: str, token: str | None, message: Message) -> str | None:
    import requests

    title, text, _ = notification(message.news)
    body, headers = message.news | {"text": f"{title}\n{text}"}, {"Authorization": f"Bearer {token}"} if token else {}
    try:
        # A redirect would turn it into a GET, which succeeds and delivers nothing.
        with requests.post(
            url, json=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False, stream=True
        ) as response:
            status = response.status_code
    except requests.Timeout:
        return f"no answer within {_TIMEOUT} s"
    except requests.exceptions.SSLError:
        return "TLS failed, or the certificate is not trusted"
    except requests.ConnectionError:
        return "cannot connect"
    except (requests.RequestException, ValueError):  # The message would quote the URL or the token.
        return "the URL or the token is not valid"
    return None if 200 <= status < 300 else f"the answer was HTTP {status}"
