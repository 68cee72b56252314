"""Generates JSON Schemas of a site's files, for editors.

The models read every scalar as text and accept short forms, so pydantic's own schemas would reject valid files.
"""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from lifecycle.compile.catalog import installed_stages
from lifecycle.own_stages.model import OwnStageFile
from lifecycle.review.design.model import DesignFile
from lifecycle.site.drift import DriftFile
from lifecycle.site.fields import EmptyIsMapping, Model, OneOrMany
from lifecycle.site.model import SiteFile
from lifecycle.site.rollout import RolloutFile

_SCALAR = {"type": ["string", "number", "boolean"]}
_NOTHING = {"type": "null"}


class _InputSchemaGenerator(GenerateJsonSchema):
    """Describes each value in all the forms in which it may be written."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return dict(_SCALAR)

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^\s*[-+]?[\d_]+\s*$"}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["number", "string"]}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["boolean", "string", "integer"], "pattern": "^([Tt]rue|[Ff]alse|[Yy]es|[Nn]o|[Oo]n|[Oo]ff)$"}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """Leaves the default out, since most are stored in another unit than the one that users write."""
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": "object", "additionalProperties": self.generate_inner(schema["values_schema"])}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        function, inner = schema["function"]["function"], self.generate_inner(schema["schema"])
        if function is OneOrMany.func:
            return {"anyOf": [inner, _SCALAR, _NOTHING]}
        if function is EmptyIsMapping.func:
            return {"anyOf": [inner, _NOTHING]}
        # A model's own short forms are added in `model_schema`.
        if hasattr(function, "__self__"):
            return inner
        single_item = [inner["items"]] if "items" in inner else []
        return {"anyOf": [inner, *single_item, _SCALAR, _NOTHING]}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        found, model = super().model_schema(schema), schema["cls"]
        if found.get("type") == "object":
            has_short_form = issubclass(model, Model) and model.from_text.__func__ is not Model.from_text.__func__  # type: ignore[attr-defined]
            found["type"] = ["object", "null", *(_SCALAR["type"] if has_short_form else ())]
        return found


def models() -> dict[str, type[BaseModel]]:
    """Returns the model of each file that has a schema."""
    stages = {name: stage.code.model for name, stage in installed_stages().items()}
    return {
        "site": SiteFile,
        **stages,
        "rollout": RolloutFile,
        "drift": DriftFile,
        "design": DesignFile,
        "stage": OwnStageFile,
    }


def schema_of(name: str) -> dict[str, Any]:
    """Returns the schema of one of `models()`."""
    schema = models()[name].model_json_schema(schema_generator=_InputSchemaGenerator)
    if name == "site":
        schema["required"].remove("nodes")
        schema["anyOf"] = [{"required": ["nodes"]}, {"required": ["ansible"]}]
    return {"$schema": _InputSchemaGenerator.schema_dialect} | schema | {"title": f"{name}.yaml"}
