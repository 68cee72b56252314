"""All that a plug-in needs. Import its classes from here, as in `from lifecycle.sdk import Owner, Resource`.

- A `Stage` turns one of the site's files into a document of `Resource`s for each target, and offers `Check`s.
- Its `Owner` reads and writes those resources, and answers with `Observation`s, `Snapshot`s and `Outcome`s.
- A `Kind` is one type of resource on a node, such as a file. All node stages share the kinds.
- A `Scheduler` drains nodes for a rollout.
- Each is handed an `Environment`: the site, the connections to its devices, and `Events` to report progress to.

Raise `TargetError` if one target fails, `ProblemError` for a mistake in the site's files, and `LifecycleError` for any
other error that the user can act on. Functions are in the modules, such as `lifecycle.sdk.findings` for checks.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lifecycle.sdk.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # The exports are loaded on first use, so that importing one small module of the sdk does not load them all.
        # Python also asks here before it imports a submodule, and those have lower-case names.
        if name[:1].isupper() or name == "__all__":
            from lifecycle.sdk import public

            if name in ("__all__", *public.__all__):
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
