"""What the user has agreed to, beyond `--yes`."""

from dataclasses import dataclass

from lifecycle.names import as_names


@dataclass(frozen=True)
class Consent:
    """The risks that the user accepts for one run.

    The engine refuses a plan that needs more. An owner gets the consent too, for risks that show only during the
    change.
    """

    overwrite_drift: bool = False
    """Whether changes that somebody made by hand may be overwritten."""
    replace_existing: bool = False
    """Whether a guarded resource that the site did not put there may be replaced."""
    irreversible_on: frozenset[str] = frozenset()
    """The targets that may get a change which cannot be rolled back."""
    wipe: frozenset[str] = frozenset()
    """The nodes whose disks may be erased."""
    force_delete: bool = False
    """Whether a resource may be removed although it has running work or data."""
    lock_out_users: bool = False
    """Whether a change may stop some users' jobs from starting."""

    def __post_init__(self) -> None:
        # With a bare string, `"gpu1" in "gpu10"` would give consent for the wrong node.
        for name in ("irreversible_on", "wipe"):
            object.__setattr__(self, name, frozenset(as_names(getattr(self, name))))


NO_CONSENT = Consent()
