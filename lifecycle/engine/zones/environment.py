"""What a function gets that the engine calls in a target's zone."""

from lifecycle.compile.site import CompiledSite
from lifecycle.engine.options import RunOptions
from lifecycle.sdk.environment import Environment


class ZoneEnvironment(Environment):
    """A plug-in's environment, with what the engine's own functions need besides."""

    compiled: CompiledSite
    options: RunOptions
