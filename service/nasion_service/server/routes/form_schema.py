"""The OpenAPI description of the forms, derived from the options."""

from typing import Any

from nasion.options import OPTIONS, spell

FILES = {
    "type": "array",
    "items": {"type": "string", "format": "binary"},
    "description": "The recording. Repeat it for a format of several files, and for a positions "
    "file, mask or calibration that the option of that name then names.",
}


def request_body(properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties}
    return {
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}
    }


def job_form() -> dict[str, Any]:
    """Every field is text, and starts empty so that the OpenAPI page sends only what is typed."""
    fields: dict[str, Any] = {
        "file": FILES,
        "upload": _text("In place of `file`: the id of an earlier upload."),
        "kind": _text("Default: reconstruct.") | {"enum": ["", *OPTIONS]},
    }
    for options in OPTIONS.values():
        for name, schema in options.model_json_schema()["properties"].items():
            if name in fields:
                continue
            kinds = [kind for kind, other in OPTIONS.items() if name in other.model_fields]
            said = [schema["description"]]
            if name != "model" and schema["default"] not in (None, [], {}):
                said.append(f"Default: {spell(schema['default']).lower()}.")
            said += [f"Example: {example}" for example in schema.get("examples", [])]
            said += [f"For {' and '.join(kinds)}."] if len(kinds) < len(OPTIONS) else []
            given = schema.get("anyOf", [schema])[0]  # the other member is null
            choices = ["true", "false"] if schema.get("type") == "boolean" else given.get("enum")
            fields[name] = _text(" ".join(said)) | ({"enum": ["", *choices]} if choices else {})
    return request_body(fields)


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "default": "", "description": description}
