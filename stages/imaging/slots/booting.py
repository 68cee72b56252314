"""Chooses an imaging method for each blank node, and holds the methods to their contract."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from lifecycle.errors import TargetError
from lifecycle.host.programs import ProgramError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.imaging_method import BootConfig, BootSupport, ImagingMethod
from lifecycle.site.diagnostics import SiteError
from lifecycle.stages.imaging.method_settings import configured_methods
from lifecycle.stages.imaging.model import NAME

log = logging.getLogger(__name__)

AnswerT = TypeVar("AnswerT")
METHOD_ERRORS = (TargetError, ProgramError)
"""What a method may raise to fail the nodes of a call."""
_BY_HAND = "boot the deploy image on it by hand, from a USB stick, and apply again"


class Method:
    """One of the site's imaging methods. Its calls answer for every node, whatever the plug-in does."""

    def __init__(self, env: Environment, method: ImagingMethod, config: BootConfig) -> None:
        self.title, self.files = method.title, list(method.files(config))
        self.booter = method.booter(env, config)

    def check(self, nodes: Collection[str]) -> dict[str, BootSupport | TargetError]:
        return self._call(self.booter.check, nodes)

    def boot(self, nodes: Collection[str]) -> dict[str, TargetError | None]:
        return self._logged("boot the deploy image", self._call(self.booter.boot, nodes))

    def clean_up(self, nodes: Collection[str]) -> dict[str, TargetError | None]:
        return self._logged("clean up", self._call(self.booter.clean_up, nodes))

    def _call(
        self, call: Callable[[Collection[str]], Mapping[str, AnswerT | TargetError]], nodes: Collection[str]
    ) -> dict[str, AnswerT | TargetError]:
        try:
            answers = call(list(nodes)) if nodes else {}
        except METHOD_ERRORS as error:
            return dict.fromkeys(nodes, TargetError(f"{self.title}: {error}"))
        missing = TargetError(f"the imaging method ({self.title}) gave no answer for it")
        return {node: answers.get(node, missing) for node in nodes}

    def _logged(self, step: str, errors: dict[str, TargetError | None]) -> dict[str, TargetError | None]:
        for node, error in errors.items():
            log.info("%s: %s: %s -> %s", node, self.title, step, f"failed: {error}" if error else "done")
        return errors


def methods_of(env: Environment) -> list[Method]:
    """Returns the site's imaging methods, in order. Raises SiteError."""
    # A rollback can come after imaging.yaml is gone.
    if NAME not in env.site.configs:
        return []
    source = replace(env.site.sources[NAME], diagnostics=[])
    configured = configured_methods(env.site, source)
    if source.diagnostics:
        raise SiteError(source.diagnostics)
    return [Method(env, method, config) for method, config in configured]


def choose_methods(methods: Iterable[Method], nodes: Collection[str]) -> dict[str, Method | TargetError]:
    """Returns the first method that can boot each node, or why none can. Changes nothing."""
    chosen: dict[str, Method | TargetError] = {}
    obstacles: dict[str, list[str]] = {node: [] for node in nodes}
    for method in methods:
        if not (remaining := [node for node in nodes if node not in chosen]):
            break
        reason = method.booter.why_unusable()
        answers = dict.fromkeys(remaining, BootSupport(False, reason)) if reason else method.check(remaining)
        for node, support in answers.items():
            if isinstance(support, TargetError):
                chosen[node] = support
            elif support.can_boot:
                chosen[node] = method
            else:
                obstacles[node].append(support.detail)
    return {node: chosen.get(node) or TargetError("; ".join([*obstacles[node], _BY_HAND])) for node in nodes}
