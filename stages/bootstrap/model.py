"""The model of bootstrap.yaml."""

from typing import Annotated, Self

from pydantic import model_validator

from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.schedulers.slurm.bootstrap.model import Slurm
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Model, OneOrMany, matching

Host = Annotated[str, matching(r"\w[\w.:-]*", "a host", "Give an IP address or a host name.")]


class BootstrapFile(Model):
    dispensable = (
        "time_servers",
        *(f"slurm/{path}" for path in Slurm.dispensable),
        *(f"kubernetes/{path}" for path in Kubernetes.dispensable),
    )

    slurm: Slurm | None = None
    kubernetes: Kubernetes | None = None
    time_servers: Annotated[list[Host], OneOrMany] = []

    @model_validator(mode="after")
    def _has_a_scheduler(self) -> Self:
        if not self.slurm and not self.kubernetes:
            raise ProblemError("there is no scheduler to set up", "Add `slurm`, `kubernetes` or both.")
        return self
