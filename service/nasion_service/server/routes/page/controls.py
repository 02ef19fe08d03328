"""The options of a repair, as the page needs them to make its controls."""

from typing import Any

from nasion.options import RepairOptions


def controls() -> dict[str, dict[str, Any]]:
    """By option: its help, its default and an example as the form's text, and its choices."""
    defaults = RepairOptions().model_dump(mode="json")
    schemas = RepairOptions.model_json_schema()["properties"]
    return {name: _control(schema, defaults[name]) for name, schema in schemas.items()}


def _control(schema: dict[str, Any], default: Any) -> dict[str, Any]:
    given = schema.get("anyOf", [schema])[0]  # the other member is null
    several = given.get("items", {}).get("enum")
    return {
        "help": schema["description"],
        "default": _text(default),
        "example": next(iter(schema.get("examples", [])), None),
        "switch": isinstance(default, bool),
        "many": bool(several),
        "choices": several or given.get("enum"),
    }


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return ", ".join(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
