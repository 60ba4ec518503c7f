"""A JSON Schema of recipe files, for editors. It knows names and types; `validate` knows the rest."""

from collections.abc import Iterable, Mapping
from typing import Any, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from verl_agentic.plugin.base import Plugin
from verl_agentic.plugin.choices import plugin_type
from verl_agentic.plugin.describe import describe
from verl_agentic.plugin.registry import KINDS, Entry, Registry
from verl_agentic.recipe.compose import base_config
from verl_agentic.recipe.files import BUNDLED, GROUPS, RecipeFiles
from verl_agentic.recipe.nested import ABSENT, Nested, is_interpolation
from verl_agentic.recipe.recipe import Recipe
from verl_agentic.recipe.verl_config import allowed_types, declared_fields, is_free_form, verl_defaults
from verl_agentic.rollout.config import EnvironmentConfig, EnvironmentKeys, ValidationConfig
from verl_agentic.side_models.model import SideModel
from verl_agentic.training.shaper import Shaper

Schema = dict[str, Any]

_INTERPOLATION: Schema = {"type": "string", "pattern": r"\$\{"}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def recipe_schema(registry: Registry) -> Schema:
    files = RecipeFiles([BUNDLED, *registry.recipe_folders])
    definitions: Schema = {}
    for kind in KINDS:
        definitions[kind] = _choice([entry for entry in registry if entry.plugin.kind == kind], definitions)
    definitions["shaper"] = _choice([entry for entry in registry if issubclass(entry.plugin, Shaper)], definitions)
    bases = [base_config(backend) for backend in files.names("backend")]
    sections = _verl_section("", [verl_defaults(base["model_engine"]) for base in bases], bases)
    header = {
        "defaults": _defaults(files),
        "example": {"type": "string", "description": "In a method's file, the recipe that it runs on."},
        "example_overrides": {"type": "array", "description": "In a method's file, KEY=VALUE for its example alone."},
        "claim": {"type": "object", "description": "In a method's file, what the arena should find that it does."},
        "resolved": {"type": "boolean", "description": "Marks a run folder's copy, which spells out every key."},
        "on_backend": _object({backend: {"$ref": "#"} for backend in files.names("backend")}),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A verl-agentic recipe",
        **_object(header | {"agentic": _agentic(definitions)} | sections["properties"]),
        "definitions": definitions,
    }


def _object(properties: Mapping[str, Any]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _defaults(files: RecipeFiles) -> Schema:
    groups: Schema = {
        f"{verb}{group}": {"enum": [*files.names(group), None]} for group in GROUPS for verb in ("", "override ")
    }
    groups["override /model_engine"] = {"description": "For a backend's file."}
    inherited = {"type": "string", "examples": ["_self_", *files.names()]}
    description = "The backend, the method, recipes to inherit, and `_self_` for this file's keys, in order."
    return {"type": "array", "items": {"anyOf": [inherited, _object(groups)]}, "description": description}


# Our keys.


def _agentic(definitions: Schema) -> Schema:
    agentic = _model(Recipe, definitions)
    environment = _with_plugin_fields(definitions["EnvironmentConfig"], EnvironmentConfig)
    _with_plugin_fields(definitions["ValidationConfig"], ValidationConfig)
    agentic["properties"] |= {name: environment["properties"][name] for name in EnvironmentKeys.key_fields()}
    listed = _object(environment["properties"] | {"name": {"type": "string"}}) | {"required": ["name"]}
    agentic["properties"]["environments"]["anyOf"].append({"type": "array", "items": listed})
    return agentic


def _with_plugin_fields(schema: Schema, model: type[BaseModel]) -> Schema:
    """Has each field that holds plugins take a choice of the installed ones."""
    for name, field in model.model_fields.items():
        if base := plugin_type(field):
            schema["properties"][name] = _plugin_field(field, base)
            if name == "inner" and base.kind == "environment":  # In a method, null stands for the task's own.
                schema["properties"][name]["anyOf"].append({"type": "null"})
    return schema


def _plugin_field(field: FieldInfo, base: type[Plugin]) -> Schema:
    one = _reference("shaper" if base is Shaper else base.kind)
    forms = [one, {"type": "null"}] if field.default is None else [one]
    if get_origin(field.annotation) is list:
        # A mapping changes the items of an inherited list, by name or by place.
        changes = {"type": "object", "not": {"required": ["name"]}}
        forms = [one if isinstance(field.default, dict) else changes, {"type": "array", "items": one}]
    default = {"default": field.default} if isinstance(field.default, dict | list) else {}
    return {"description": field.description or "", "anyOf": forms} | default


def _choice(entries: Iterable[Entry], definitions: Schema) -> Schema:
    """A plugin's bare name, or a mapping with its parameters. Without `name`, it changes an inherited choice."""
    summaries = {entry.plugin.name: (entry.plugin, describe(entry)["summary"]) for entry in entries}
    names = {"enum": list(summaries), "enumDescriptions": [summary for _, summary in summaries.values()]}
    by_name = [
        {
            "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
            "then": _object({"name": True} | _model(plugin, definitions)["properties"]),
        }
        for name, (plugin, _) in summaries.items()
    ]
    mapping = {"type": "object", "properties": {"name": names}} | ({"allOf": by_name} if by_name else {})
    return {"anyOf": [mapping, names, _INTERPOLATION]}


def _model(model: type[BaseModel], definitions: Schema) -> Schema:
    """Adds the models inside it to `definitions`. No key is required, as another layer may set it."""
    prefix = f"{model.kind}.{model.name}." if issubclass(model, Plugin) else ""
    schema = model.model_json_schema(ref_template=f"#/definitions/{prefix}{{model}}", schema_generator=_Generator)
    definitions |= {prefix + name: inner for name, inner in schema.pop("$defs", {}).items()}
    return _with_plugin_fields(schema, model)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def model_schema(self, schema: Any) -> Schema:
        model, generated = schema["cls"], super().model_schema(schema)
        generated.pop("required", None)
        fields = generated.get("properties", {})
        for name, field in fields.items():
            own = {key: value for key, value in field.items() if key not in ("title", *_annotations(field))}
            fields[name] = _annotations(field) | {"anyOf": [own, _INTERPOLATION]}
        return {"anyOf": [generated, {"type": "string"}]} if model is SideModel else generated

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


def _annotations(field: Schema) -> Schema:
    return {key: field[key] for key in ("description", "default") if key in field}


# verl's keys.


def _verl_section(section: str, verls: list[Nested], bases: list[Any]) -> Schema:
    """The keys that a section has on any backend. `verls` are verl's values of it, and `bases` ours."""
    fields = {name: types for verl in verls for name, types in declared_fields(section, verl).items()}
    properties = {}
    for name in dict.fromkeys([*(name for verl in verls for name in verl), *fields]):
        key = f"{section}.{name}".lstrip(".")
        defaults = [verl[name] for verl in verls if name in verl] or [ABSENT]
        ours = [base[name] for base in bases if isinstance(base, dict) and name in base]
        inner = [default for default in defaults if isinstance(default, dict)]
        if inner and not any(is_free_form(key, default, fields.get(name)) for default in inner):
            properties[name] = _verl_section(key, inner, ours)
        else:
            properties[name] = _verl_value([allowed_types(key, d, fields.get(name)) for d in defaults], ours)
    return _object(properties)


def _verl_value(allowed: list[set[type]], defaults: list[Any]) -> Schema:
    schema: Schema = {}
    if defaults and all(value == defaults[0] for value in defaults) and not is_interpolation(defaults[0]):
        schema["default"] = defaults[0]
    if all(allowed):
        types = {_JSON_TYPES.get(kind, "null") for kinds in allowed for kind in kinds}
        if any(map(is_interpolation, defaults)):  # It may follow a key that is unset.
            types.add("null")
        schema["anyOf"] = [{"type": sorted(types)}, _INTERPOLATION]
    return schema
