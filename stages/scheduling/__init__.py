"""The scheduling stage, which manages partitions, tenants and Kubernetes objects."""

from lifecycle.schedulers.model import SCHEDULING

NAME = SCHEDULING
