"""Derives our provider's Pulumi package schema from the models of its resources."""

from collections.abc import Iterable
from typing import Any

from lifecycle.sdk.properties import Properties

PACKAGE, VERSION = "lifecycle", "0.1.0"


def package_schema(models: Iterable[type[Properties]]) -> dict[str, Any]:
    """Returns the schema, as `pulumi package get-schema` shows it."""
    return {"name": PACKAGE, "version": VERSION, "resources": {model.token: _resource(model) for model in models}}


def _resource(model: type[Properties]) -> dict[str, Any]:
    schema = model.model_json_schema()
    properties = {
        name: _type(field) | {"description": field.get("description", "")}
        for name, field in schema["properties"].items()
    }
    return {
        "description": schema["description"],
        "properties": properties,
        "required": schema.get("required", []),
        "inputProperties": {name: field for name, field in properties.items() if name not in model.computed},
        "requiredInputs": schema.get("required", []),
    }


def _type(field: Any) -> dict[str, Any]:
    """Returns Pulumi's form of a type from JSON Schema."""
    if not isinstance(field, dict) or not field.keys() & {"type", "anyOf"}:
        return {"$ref": "pulumi.json#/Any"}
    if "anyOf" in field:
        choices = [_type(choice) for choice in field["anyOf"] if choice.get("type") != "null"]
        return choices[0] if len(choices) == 1 else {"oneOf": choices}
    if field["type"] == "array":
        return {"type": "array", "items": _type(field["items"])}
    if field["type"] == "object":
        return {"type": "object", "additionalProperties": _type(field.get("additionalProperties"))}
    return {"type": field["type"]}
