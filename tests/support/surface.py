"""Prints what users' programs and files can depend on, one item a line."""

import inspect
import json

from harness import ROOT
from typer.main import get_command

import trainbed
from trainbed.app import app


def command_line():
    for name, command in get_command(app).commands.items():
        yield f"trainbed {name}"
        for parameter in command.params:
            options = *parameter.opts, *parameter.secondary_opts
            yield from (f"trainbed {name} {option}" for option in options if option.startswith("-"))


def python_names():
    for name in trainbed.__all__:
        yield f"trainbed.{name}"
        value = getattr(trainbed, name)
        # Users only read these two, and most of their fields are internal.
        if name not in ("BrokerResult", "ClusterResult") and (
            inspect.isfunction(value) or hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields")
        ):
            yield from (f"trainbed.{name}({parameter})" for parameter in inspect.signature(value).parameters)


def file_keys(node, definitions, path="", within=()):
    if isinstance(node, list):
        for item in node:
            yield from file_keys(item, definitions, path, within)
    elif isinstance(node, dict):
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in within:
            yield from file_keys(definitions[name], definitions, path, (*within, name))
        for key, value in node.get("properties", {}).items():
            yield f"key {path}{key}"
            yield from file_keys(value, definitions, f"{path}{key}.", within)
        for part in ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "then", "else"):
            yield from file_keys(node.get(part), definitions, path, within)


def surface():
    schema = json.loads((ROOT / "experiment/trainbed.schema.json").read_text())
    return {*command_line(), *python_names(), *file_keys(schema, schema.get("$defs") or schema["definitions"])}


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
