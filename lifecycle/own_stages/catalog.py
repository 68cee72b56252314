"""Finds a site's own stages. Their manifests are checked later, with all the site's other files."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lifecycle.own_stages.document import desired, programs
from lifecycle.own_stages.model import EARLIER, NONE, OWN_STAGES, OWNERS, RESTORE, OwnStageFile
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Catalog, Manifest, Stage, StageCode
from lifecycle.site.diagnostics import Diagnostic, Place, SiteError, suggest
from lifecycle.site.yaml_source import read_source

_RESERVED_NAMES = ("all", "site", "rollout", "drift", "design", "outliers", "scheduler")
_DEFAULT_NEEDS = {"node": "day2", "switch": "fabric", "cluster": "scheduling"}
_WAY_BACK_TEXTS = {NONE: "none", RESTORE: "what it owns, as it was", EARLIER: "the earlier program, applied again"}


def _paths_by_name(root: Path, built_in: Catalog) -> tuple[dict[str, str], list[Diagnostic]]:
    paths, errors = dict[str, str](), []
    for name, path in _manifests(root, built_in):
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII):
            errors.append(
                Diagnostic(Place(path), f"{name!r} is not a valid name for a stage", "Use letters, digits, '_', '-'.")
            )
        elif name in (*built_in, *_RESERVED_NAMES, *paths):
            errors.append(Diagnostic(Place(path), f"the name {name!r} is taken", "Rename the manifest."))
        else:
            paths[name] = path
    return paths, errors


def own_stages(root: Path, built_in: Catalog) -> list[Stage]:
    """Returns the stages in the site's stages/ folder. Raises SiteError."""
    paths, errors = _paths_by_name(root, built_in)
    stages = []
    for name, path in paths.items():
        source = read_source(root / path, path)
        stages.append(_stage(name, path, source.data if isinstance(source.data, dict) else {}))
        for need in (other for other in stages[-1].manifest.needs if other not in (*built_in, *paths)):
            advice = suggest(need, [*built_in, *paths])
            errors.append(Diagnostic(source.place("needs"), f"there is no stage {need!r}", advice))
    if errors:
        raise SiteError(errors)
    return stages


def own_stages_by_name(root: Path, built_in: Catalog) -> list[Stage]:
    """Returns the stages without reading their manifests, which is enough to roll their steps back."""
    return [_stage(name, path, {}) for name, path in _paths_by_name(root, built_in)[0].items()]


def _manifests(root: Path, built_in: Catalog) -> Iterator[tuple[str, str]]:
    """Yields the name and the path of each manifest."""
    for entry in sorted((root / OWN_STAGES).glob("[!.]*")):
        # A checkout of this project is a site too.
        is_built_in = entry.name in built_in and (entry / "stage.py").exists()
        inside = [path for path in (entry / "stage.yaml", entry / "stage.yml") if path.exists() and not is_built_in]
        yield from ((entry.name, str(path.relative_to(root))) for path in inside)
        if entry.suffix.lower() in (".yaml", ".yml"):
            yield entry.stem, str(entry.relative_to(root))


def _stage(name: str, path: str, data: dict[str, Any]) -> Stage:
    tool = next((key for key in OWNERS if data.get(key)), "playbook")
    scope: Any = "cluster" if tool == "pulumi" else "switch" if data.get("switches") else "node"
    stated = data.get("needs") if isinstance(data.get("needs"), list) else [data.get("needs")]
    rollback_method = str(data.get("way_back") or (EARLIER if tool == "pulumi" else NONE))
    owner: Any = OWNERS[tool]
    manifest = Manifest.model_construct(
        summary=str(data.get("summary") or data.get(tool)),
        owner=owner,
        source=path,
        scope=scope,
        needs=tuple(need for need in stated or () if isinstance(need, str)) or (_DEFAULT_NEEDS[scope],),
        way_back=_WAY_BACK_TEXTS.get(rollback_method, rollback_method),
    )
    code = StageCode(OwnStageFile, partial(desired, name), partial(_owner, name), programs=partial(programs, name))
    return Stage(name, manifest, code)


def _owner(stage: str, env: Environment) -> Owner:
    # Imported here, so that `validate` loads no device library.
    from lifecycle.own_stages.owner import OwnStageOwner

    return OwnStageOwner(env, stage)
