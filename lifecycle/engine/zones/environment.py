"""Defines the environment of the functions that the engine calls in a target's zone."""

from lifecycle.compile.site import CompiledSite
from lifecycle.engine.options import RunOptions
from lifecycle.sdk.environment import Environment


class ZoneEnvironment(Environment):
    """A plug-in's environment, plus the compiled site and the run's options."""

    compiled: CompiledSite
    options: RunOptions
