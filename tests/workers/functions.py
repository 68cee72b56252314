"""Functions for workers to run. A worker imports them by name, from the repository's root."""

import logging

from lifecycle.errors import TargetError

log = logging.getLogger("lifecycle.example")


def log_in(env, targets, fail):
    """Logs a secret that only the worker has. Returns for each target whether DEBUG is being logged."""
    password = env.references.text("file:password")
    for target in targets:
        log.info("%s: log in with %s", target, password)
        log.debug("%s: sent \udcff", target)
    if fail:
        raise TargetError(f"{password} was refused")
    return dict.fromkeys(targets, log.isEnabledFor(logging.DEBUG))
