"""A partition's line in Slurm's config. An edit keeps all that the site does not state.

When the site changes one of a partition's further settings, a comment on the line holds the earlier value. So the line
itself says which of them are managed, and what each goes back to when the site stops stating it.
"""

from dataclasses import dataclass, field, replace

from lifecycle.names import expand_list, fold
from lifecycle.node.slurm.syntax import pair_text, pairs_in, statements_in
from lifecycle.schedulers.slurm.bootstrap.departures import DEPARTED
from lifecycle.schedulers.slurm.scheduling.partition_settings import ALWAYS_MANAGED, Settings, by_setting

_REPLACED = "# before lifecycle: "


@dataclass(frozen=True)
class PartitionLine:
    name: str
    settings: Settings = field(default_factory=dict)
    """The values as they are written."""
    replaced: Settings = field(default_factory=dict)
    """The earlier values of further settings that the site has changed. Empty where the line had none."""
    comment: str = ""
    departed: tuple[str, ...] = ()
    """Nodes that have left Slurm, and that this stage has yet to drop."""
    written: str | None = field(default=None, compare=False)

    @classmethod
    def parse(cls, text: str) -> "PartitionLine":
        statement = statements_in(text)[0]
        (_, name), *pairs = pairs_in(statement.code)
        comment, _, departed = " ".join(statement.comments).partition(DEPARTED)
        comment, _, replaced = comment.partition(_REPLACED)
        replaced, mark, later = replaced.partition(" #")
        comment = f"{comment.strip()}{mark}{later}".strip()
        return cls(name, by_setting(pairs), by_setting(pairs_in(replaced)), comment, tuple(expand_list(departed)), text)

    @property
    def text(self) -> str:
        if self.written is not None:
            return self.written
        replaced = self.replaced and _REPLACED + _pairs_text(self.replaced)
        departed = self.departed and DEPARTED + fold(self.departed)
        parts = (_pairs_text({"PartitionName": self.name} | self.settings), self.comment, replaced, departed)
        return " ".join(str(part) for part in parts if part)

    def with_setting(self, name: str, value: str | None) -> "PartitionLine":
        """Returns the line with the site's value, or without the setting for None."""
        earlier = self.replaced.get(name, self.settings.get(name, ""))
        replaced = self.replaced | {name: earlier}
        if name in ALWAYS_MANAGED or earlier == (value or ""):
            del replaced[name]
        settings = {key: text for key, text in (self.settings | {name: value}).items() if text is not None}
        departed = () if name == "Nodes" else self.departed
        return replace(self, settings=settings, replaced=replaced, departed=departed, written=None)

    def with_original(self, name: str) -> "PartitionLine":
        """Returns the line with a further setting as it was before the site changed it."""
        return self.with_setting(name, self.replaced[name] or None)

    def restored_to(self, earlier: "PartitionLine") -> "PartitionLine":
        """Returns the line with what the site manages as in `earlier`, and all else as it is now."""
        line = self
        for name in self.replaced:
            line = line.with_original(name)
        managed = {*ALWAYS_MANAGED, *earlier.replaced}
        kept = {name: value for name, value in line.settings.items() if name not in managed}
        settings = kept | {name: value for name, value in earlier.settings.items() if name in managed}
        ordered = {name: settings[name] for name in earlier.settings | self.settings if name in settings}
        line = replace(earlier, settings=ordered, comment=self.comment, written=None)
        return self if line == self else earlier if line == earlier else line


def _pairs_text(settings: Settings) -> str:
    return " ".join(pair_text(name, value) for name, value in settings.items())
