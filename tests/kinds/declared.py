"""What a key of day2.yaml stands for, with no node."""

from lifecycle.compile.catalog import installed_stages, stage_files
from lifecycle.compile.site import validate_offline
from lifecycle.errors import LifecycleError
from lifecycle.site.loader import load_site
from tests.commands import SiteFolder


def _load(folder, day2):
    site = SiteFolder(folder).write(site="name: pod1\nnodes: {gpu01: {}}\n", day2=day2)
    return load_site(site.root, stage_files(installed_stages()))


def document_of(folder, day2):
    site, errors = _load(folder, day2)
    assert not errors
    return validate_offline(site, installed_stages())["day2"]["gpu01"]


def complaint_about(folder, day2):
    site, errors = _load(folder, day2)
    try:
        errors or validate_offline(site, installed_stages())
    except LifecycleError as error:
        return repr(vars(error))
    return repr(errors)
