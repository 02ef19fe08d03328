"""All that a user's program can rely on, as one fact a line. Run it to print them."""

import argparse
import dataclasses
import inspect
import json
import sys
from importlib import import_module
from types import SimpleNamespace

import nasion
import nasion_service

# The command line and the server are not public as modules, so a release may keep them anywhere.
HOMES = {
    "build_parser": ["cli.commands", "cli"],
    "create_app": ["server.routes.app", "app"],
    "Settings": ["server.settings", "settings"],
}
PROTOCOLS = {"__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__call__"}
LIMITS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxLength", "default"]


def surface():
    return dict(sorted([*python_facts(), *flag_facts(), *route_facts()]))


def python_facts():
    for module in (nasion, nasion.zuna, nasion_service):
        for name in module.__all__:
            yield from _object(f"{module.__name__}.{name}", getattr(module, name))
    yield from _object("nasion.zuna.load()", _zuna_class())


def flag_facts():
    [commands] = _find("build_parser")()._subparsers._group_actions
    for name, parser in commands.choices.items():
        yield (command := f"nasion {name}"), True
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                default = None if action.default == argparse.SUPPRESS else action.default
                yield f"{command} {flag}", f"takes {action.nargs}, default {default}"
                yield from ((f"{command} {flag}={choice}", True) for choice in action.choices or ())
                if action.required:
                    yield f"{command} needs {flag}", True
    owners = {"settings": _find("Settings")} | import_module("nasion.options").OPTIONS
    for owner, model in owners.items():
        yield from _schema(owner, schema := model.model_json_schema(), schema, given=True)


def route_facts():
    service = SimpleNamespace(settings=SimpleNamespace(token=None))
    document = _find("create_app")(service).openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}"), True
            for parameter in operation.get("parameters", []):
                name = f"{parameter['in']} {parameter['name']}"
                yield from _schema(f"{route} {name}", parameter["schema"], document, given=True)
                if parameter.get("required"):
                    yield f"{route} needs {name}", True
            for media, body in operation.get("requestBody", {}).get("content", {}).items():
                yield from _schema(f"{route} {media}", body["schema"], document, given=True)
            for status, response in operation["responses"].items():
                yield f"{route} {status}", True
                for media, body in response.get("content", {}).items():
                    yield f"{route} {status} {media}", _name(body.get("schema", {}))
    for name, schema in document["components"]["schemas"].items():
        yield from _schema(f"schema {name}", schema, {}, given=False)


def _object(name, thing):
    yield name, True
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from _parameters(name, thing)
    if not inspect.isclass(thing):
        return
    ours = [base for base in thing.__mro__ if base.__module__.startswith("nasion")]
    for base in thing.__mro__[1:]:
        if issubclass(base, Exception):
            yield f"{name} is a {base.__name__}", True
    if any("__init__" in vars(base) for base in ours) and not name.endswith("()"):
        yield from _parameters(name, thing)
    members = {member for base in ours for member in vars(base)}
    if dataclasses.is_dataclass(thing):
        members |= {field.name for field in dataclasses.fields(thing)}
    for member in members:
        if not member.startswith("_") or member in PROTOCOLS:
            yield from _object(f"{name}.{member}", getattr(thing, member, None))


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name.startswith("_") or parameter.name == "self":
            continue
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}({parameter.kind.description})", True
            continue
        how = "by name" if parameter.kind == parameter.KEYWORD_ONLY else f"at {place}"
        if parameter.default is parameter.empty:
            yield f"{name} needs {parameter.name}", True
        else:
            how += f", default {parameter.default!r}"
        yield f"{name}({parameter.name})", how


def _schema(name, schema, document, given):
    """`given` says that the user sends it, so that a newly required field breaks a program."""
    yield name, True
    for variant in [schema, *schema.get("anyOf", [])]:
        if "$ref" in variant and document:
            target = document
            for step in variant["$ref"].split("/")[1:]:
                target = target[step]
            variant = variant | target
        elif "$ref" in variant:
            yield f"{name} may be {_name(variant)}", True
        if "type" in variant:
            yield f"{name} may be {variant['type']}", True
        yield from ((f"{name} may be {value!r}", True) for value in variant.get("enum", []))
        if given:
            yield from ((f"{name} {limit}", variant[limit]) for limit in LIMITS if limit in variant)
            yield from ((f"{name} needs {field}", True) for field in variant.get("required", []))
        if "items" in variant:
            yield from _schema(f"{name}[]", variant["items"], document, given)
        for field, inner in variant.get("properties", {}).items():
            yield from _schema(f"{name}.{field}", inner, document, given)


def _name(schema):
    return schema.get("$ref", "").rpartition("/")[2] or True


def _zuna_class():
    """What `nasion.zuna.load` returns. It has no public name, and its methods are documented."""
    return import_module("nasion.zuna.model").Zuna


def _find(name):
    for home in HOMES[name]:
        try:
            return getattr(import_module(f"nasion_service.{home}"), name)
        except ModuleNotFoundError as error:
            if not f"nasion_service.{home}".startswith(error.name):
                raise
    raise LookupError(name)


if __name__ == "__main__":
    json.dump(surface(), sys.stdout, indent=0, ensure_ascii=False)
    print()
