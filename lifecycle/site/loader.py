"""Loads a site's files and gathers all their errors."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from lifecycle.paths import LOCAL_DIR
from lifecycle.site.devices import expand_devices
from lifecycle.site.diagnostics import Diagnostic, Place, SiteError, suggest
from lifecycle.site.model import LocalFile, Login, SiteFile, StateSettings
from lifecycle.site.site import Site
from lifecycle.site.validation import ModelT, validate_source
from lifecycle.site.yaml_source import Source, read_source

INVENTORY = "inventory"
SITE_FILE = "site.yaml"
StageFiles = Mapping[str, tuple[str, type[BaseModel]]]


def load_site(root: Path, stage_files: StageFiles) -> tuple[Site, list[Diagnostic]]:
    """`stage_files` gives each stage's file name and model.

    Returns the site together with its errors, so the caller can add those that only a stage can find. Raises
    SiteError if there is too little of a site for that.
    """
    reader = _Reader(root.absolute())
    present = reader.inventory_files()
    if SITE_FILE not in present:
        cause = f"there is no such file in {reader.root}"
        raise SiteError([Diagnostic(Place(f"{INVENTORY}/{SITE_FILE}"), cause, "Point --site at the site's folder.")])
    declared, source = reader.read(present.pop(SITE_FILE), SiteFile)
    stages = {
        stage: reader.read(present.pop(file), model) for stage, (file, model) in stage_files.items() if file in present
    }
    local_name = f"{LOCAL_DIR}/local.yaml"
    local = reader.read(local_name, LocalFile)[0] if (reader.root / local_name).exists() else LocalFile()
    if declared is None or local is None:
        raise SiteError(reader.diagnostics())

    nodes, switches = expand_devices(declared, source)
    if local.ssh:
        # A device's own jump host would otherwise lead past the overlay, to the real machine.
        nodes = {name: node.model_copy(update={"ssh": Login()}) for name, node in nodes.items()}
        switches = {name: switch.model_copy(update={"ssh": Login()}) for name, switch in switches.items()}
    for index, stage in enumerate(declared.observe_only):
        if stage not in stage_files:
            source.report(["observe_only", index], f"there is no stage {stage!r}", suggest(stage, stage_files))
    known_files = [file for file, _ in stage_files.values()]
    site = Site(
        root=reader.root,
        name=declared.name,
        nodes=nodes,
        switches=switches,
        ssh=local.ssh or declared.ssh,
        state=StateSettings() if local.state_dir else declared.state,
        state_dir=reader.root / (local.state_dir or LOCAL_DIR),
        observe_only=frozenset(declared.observe_only),
        notice=local.notice,
        configs={stage: config for stage, (config, _) in stages.items() if config is not None},
        sources={"site": source} | {stage: stage_source for stage, (_, stage_source) in stages.items()},
        unread_files=[
            Diagnostic(Place(name), "no stage reads this file", suggest(file, known_files))
            for file, name in present.items()
        ],
    )
    return site, reader.diagnostics()


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._sources: list[Source] = []

    def inventory_files(self) -> dict[str, str]:
        """Paths within the site, by the name that each file would have if it ended in .yaml."""
        files: dict[str, str] = {}
        for path in sorted((self.root / INVENTORY).glob("*")):
            if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith("."):
                name = f"{INVENTORY}/{path.name}"
                if (first := files.setdefault(f"{path.stem.lower()}.yaml", name)) != name:
                    twin = Diagnostic(Place(name), f"{first} exists too", "Keep one: a stage has one source of truth.")
                    self._sources.append(Source(name, diagnostics=[twin]))
        return files

    def read(self, name: str, model: type[ModelT]) -> tuple[ModelT | None, Source]:
        try:
            source = read_source(self.root / name, name)
            config = validate_source(source, model)
        except SiteError as error:
            source, config = Source(name, diagnostics=error.diagnostics), None
        self._sources.append(source)
        return config, source

    def diagnostics(self) -> list[Diagnostic]:
        return [diagnostic for source in self._sources for diagnostic in source.diagnostics]
