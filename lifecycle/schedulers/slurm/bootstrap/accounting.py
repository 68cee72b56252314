"""The packages, files and settings of slurmdbd and its database, which run on the controller."""

import re
from collections.abc import Mapping

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.gpus.known_models import models_like, offers_of
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.services.kind import service_resource
from lifecycle.node.slurm.gres import gres_type_of
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, HEADER, config_file, daemon, guarded
from lifecycle.schedulers.slurm.bootstrap.files import settings_text
from lifecycle.schedulers.slurm.bootstrap.model import Accounting, ComputeNode, DatabaseServer, Slurm
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site

SLURMDBD_CONF = "/etc/slurm/slurmdbd.conf"
_DROP_IN = "/etc/systemd/system/{}.service.d/lifecycle.conf"
# Read before Debian's 50-server.cnf, so that any tuning of the user's wins.
_MARIADB_CONF = "/etc/mysql/mariadb.conf.d/40-lifecycle-slurm.cnf"
_MARIADB_TUNING = f"{HEADER}[mysqld]\ninnodb_buffer_pool_size=1G\ninnodb_lock_wait_timeout=900\n"
# slurmctld's first start fails unless slurmdbd answers. No timeout applies, as it may convert its tables for hours.
_WAIT_FOR_SLURMDBD = (
    "TimeoutStartSec=infinity\n"
    "ExecStartPost=/bin/sh -c 'for try in $$(seq 120); do timeout 5 sacctmgr -n show cluster >/dev/null 2>&1 && break; "
    "kill -0 $$MAINPID || exit 1; sleep 0.5; done'\n"
)


def gpu_types(accounting: Accounting, nodes: Mapping[str, ComputeNode]) -> list[str]:
    """Returns the GPU types to track. They include every possible MIG profile, so a new layout restarts nothing."""
    whole = sorted({size.gpu_type for size in nodes.values() if size.gpus and size.gpu_type})
    profiles = {profile for name in whole for model in models_like(name) for profile in offers_of(model)}
    return list(dict.fromkeys((*whole, *sorted(map(gres_type_of, profiles)), *accounting.gpu_types)))


def slurm_settings(site: Site, slurm: Slurm, nodes: Mapping[str, ComputeNode]) -> dict[str, str]:
    """Returns the settings for slurm.conf."""
    if not slurm.accounting:
        return {}
    typed = (f"gres/gpu:{name}" for name in gpu_types(slurm.accounting, nodes))
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": site.nodes[slurm.controller].address or slurm.controller,
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": ",".join(("gres/gpu", *typed)),
        # Without a weight, the priority of a QOS has no effect.
        "PriorityType": "priority/multifactor",
        "PriorityWeightQOS": "1000000",
        "PriorityWeightAge": "1000",
    }


def controller_document(inputs: Inputs, accounting: Accounting) -> Document:
    """Returns slurmdbd, and also MariaDB unless the site names a database server."""
    settings = {
        "AuthType": "auth/munge",
        "DbdHost": "localhost",
        "SlurmUser": "slurm",
        "LogFile": "/var/log/slurm/slurmdbd.log",
        "PidFile": "/run/slurmdbd.pid",
        "StorageType": "accounting_storage/mysql",
        "StorageLoc": accounting.database,
        **(
            _login(inputs, accounting.server)
            if accounting.server
            else {"StorageHost": "localhost", "StorageUser": "slurm"}
        ),
    }
    text = settings_text(settings, accounting.settings).encode()
    conf = file_resource(SLURMDBD_CONF, text, owner="slurm", group="slurm", secret=True, restart=["slurmdbd"])
    after_slurmdbd = f"{HEADER}[Unit]\nWants=slurmdbd.service\nAfter=slurmdbd.service\n"
    document = daemon("slurmdbd") | guarded({("files", SLURMDBD_CONF): conf})
    document |= config_file(_DROP_IN.format("slurmdbd"), _slurmdbd_unit(accounting), restart=["slurmdbd"])
    document |= config_file(_DROP_IN.format("slurmctld"), after_slurmdbd)
    if not accounting.server:
        document["packages", "mariadb-server"] = package_resource("mariadb-server")
        document["services", "mariadb"] = service_resource("mariadb")
        document |= config_file(_MARIADB_CONF, _MARIADB_TUNING, restart=["mariadb"])
    return document


def _slurmdbd_unit(accounting: Accounting) -> str:
    if accounting.server:
        return f"{HEADER}[Service]\n{_WAIT_FOR_SLURMDBD}"
    # MariaDB knows the user at the other end of its socket, so there is no password. slurmdbd makes the database.
    grant = (
        "CREATE USER IF NOT EXISTS slurm@localhost IDENTIFIED VIA unix_socket; "
        f"GRANT ALL ON `{accounting.database}`.* TO slurm@localhost"
    )
    start = f'ExecStartPre=/usr/bin/mariadb --execute "{grant}"\n'
    return f"{HEADER}[Unit]\nWants=mariadb.service\n\n[Service]\n{start}{_WAIT_FOR_SLURMDBD}"


def _login(inputs: Inputs, server: DatabaseServer) -> dict[str, str]:
    """Returns the settings with which slurmdbd logs in to the site's database server."""
    try:
        password = inputs.references.text(server.password)
        if re.search(r"""[\s#"\\]""", password) and not inputs.references.offline:
            cause = "slurmdbd.conf cannot hold a password with a space, '#', '\"' or a backslash"
            raise ProblemError(cause, "Give the database's user another password.")
    except ProblemError as error:
        inputs.site.sources[BOOTSTRAP].report(
            ("slurm", "accounting", "server", "password"), error.cause, error.suggestion
        )
        password = ""
    return {
        "StorageHost": server.host,
        "StoragePort": str(server.port),
        "StorageUser": server.user,
        "StoragePass": password,
    }
