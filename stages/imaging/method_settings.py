"""Reads `methods` in imaging.yaml. Each method's settings have a model of its own."""

from dataclasses import replace
from typing import Any

from pydantic import RootModel

from lifecycle.sdk.imaging_method import IMAGING_METHODS, BootConfig, ImagingMethod
from lifecycle.sdk.plugins import PluginError
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source
from lifecycle.stages.imaging.model import NAME, ImagingFile


def configured_methods(site: Site, source: Source) -> list[tuple[ImagingMethod, BootConfig]]:
    """Returns the site's imaging methods in order. One with an error is reported to `source`, and left out."""
    config: ImagingFile = site.configs[NAME]
    deploy_file, deploy_url = (config.deploy.file, config.deploy.url) if config.deploy else (None, None)
    found = []
    for name, data in config.methods.items():
        if not (method := _installed_method(name, source)) or (settings := _settings(site, source, name, data)) is None:
            continue
        boot_config = BootConfig(settings, deploy_file, deploy_url)
        # For `deploy.file`, the error is reported at that line.
        if not config.serve and (files := [file for file in method.files(boot_config) if file != deploy_file]):
            cause = f"nothing says where to serve {files[0]}"
            source.report(("methods", name), cause, "Add `serve`, with the management address.")
        found.append((method, boot_config))
    return found


def _installed_method(name: str, source: Source) -> ImagingMethod | None:
    try:
        return IMAGING_METHODS[name]
    except KeyError:
        remedy = f"Install the package that provides it, or use one of: {', '.join(IMAGING_METHODS)}."
        source.report(("methods", name), f"the imaging method {name!r} is not installed", remedy)
    except PluginError as error:
        source.report(("methods", name), str(error), "Fix or reinstall that package.")
    return None


def _settings(site: Site, source: Source, name: str, data: Any) -> Any:
    """Returns a method's settings, or None if they have an error."""
    # They are validated at their full path, so that each error gets the right line.
    part = replace(source, data={"methods": {name: data}}, diagnostics=[], left_out=set())
    model: Any = RootModel[dict[str, dict[str, IMAGING_METHODS[name].settings_model]]]  # type: ignore[misc]
    valid = validate_source(part, model, site)
    source.diagnostics += part.diagnostics
    return None if valid is None or part.diagnostics else valid.root.get("methods", {}).get(name)
