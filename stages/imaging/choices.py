"""Which image or stack of packages imaging.yaml gives each node."""

from lifecycle.site.diagnostics import suggest
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.site import Site
from lifecycle.stages.imaging.model import NAME, ImagingFile


def choices(site: Site) -> dict[str, str]:
    """Returns the name of the image or stack that each node of the stage must run."""
    source = site.sources[NAME]
    config: ImagingFile = site.configs[NAME]
    settings = {selector: Setting(name, selector, ("nodes", selector)) for selector, name in config.nodes.items()}
    names, what = [*config.images, *config.packages], "image or stack of packages" if config.packages else "image"
    for setting in settings.values():
        if setting.value not in names:
            source.report(setting.path, f"there is no {what} {setting.value!r}", suggest(setting.value, names))
    matches = selectors_by_node(site, source, {selector: setting.path for selector, setting in settings.items()})
    return {
        node: most_specific(site, source, (settings[selector] for selector in selectors)).value
        for node, selectors in matches.items()
    }
