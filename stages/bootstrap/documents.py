"""Pieces from which the stage's documents are put together."""

from dataclasses import replace
from typing import Any

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.services.kind import service_resource
from lifecycle.sdk.document import Document
from lifecycle.site.diagnostics import Place

NAME = "bootstrap"
HEADER = "# Written by lifecycle from bootstrap.yaml.\n"


def config_file(path: str, text: str, **options: Any) -> Document:
    return {("files", path): file_resource(path, text.encode(), mode="0644", **options)}


def guarded(document: Document) -> Document:
    return {address: replace(resource, guarded=True) for address, resource in document.items()}


def placed(document: Document, place: Place) -> Document:
    return {address: replace(resource, place=place) for address, resource in document.items()}


def daemon(name: str) -> Document:
    return {("packages", name): package_resource(name), ("services", name): service_resource(name)}
