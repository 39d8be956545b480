"""BFCL's simple Python category: offering a function, and checking a call by BFCL's rules."""

import json
import re
from collections.abc import Sequence
from typing import Any

from inferlab.agent.answers import ToolCall

OMITTED = ""  # among a parameter's accepted values: it may be left out
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
PYTHON_TYPES: dict[str, type] = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}


def tool_name(function: dict[str, Any]) -> str:
    """OpenAI's format allows no dot in a name."""
    return str(function["name"]).replace(".", "_")


def as_tool(function: dict[str, Any]) -> dict[str, Any]:
    described = {
        "name": tool_name(function),
        "description": function.get("description", ""),
        "parameters": _json_schema(function["parameters"]),
    }
    return {"type": "function", "function": described}


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    converted = dict(schema)
    if "type" in schema:
        converted["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {k: _json_schema(v) for k, v in schema["properties"].items()}
    return converted


def check_markable(function: dict[str, Any], key: dict[str, Any]) -> None:
    """Raises now what a malformed question would raise once its reply had been paid for."""
    as_tool(function)
    types = {parameter["type"] for parameter in function["parameters"]["properties"].values()}
    if types - PYTHON_TYPES.keys() or not all(isinstance(each, list) for each in key.values()):
        raise ValueError("an unknown type, or a key without its list of values")


def call_fault(
    calls: Sequence[ToolCall], function: dict[str, Any], key: dict[str, list[Any]]
) -> str | None:
    """Why the calls are wrong, or None if they are right. `key` has each parameter's values."""
    if len(calls) != 1:
        return f"it made {len(calls)} calls" if calls else "it made no call"
    if calls[0].name != tool_name(function):
        return f"it called {calls[0].name!r}"
    try:
        given = json.loads(calls[0].arguments or "{}")
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return "its arguments are not a JSON object"
    schema = function["parameters"]
    needed = [*schema.get("required", ()), *(name for name in key if OMITTED not in key[name])]
    if missing := [name for name in needed if name not in given]:
        return f"it left out {missing[0]}"
    for name, value in given.items():
        if name not in schema["properties"] or name not in key:
            return f"it added {name!r}"
        if fault := _value_fault(value, schema["properties"][name], key[name]):
            return f"{name} has the wrong {fault}: {json.dumps(value)}"
    return None


def _value_fault(value: Any, schema: dict[str, Any], accepted: list[Any]) -> str | None:
    declared, in_key = PYTHON_TYPES[schema["type"]], _first_type(accepted)
    if type(value) not in (declared, in_key, int if declared is float else None):
        return "type"
    if type(value) is declared is list and not _items_fit(value, schema, accepted):
        return "type"
    if in_key not in (declared, None):  # such as a variable's name for a list: no clean-up
        return None if value in accepted else "value"
    if declared is list and schema.get("items", {}).get("type") == "dict":
        right = any(
            len(value) == len(each) and all(map(_is_object, value, each)) for each in accepted
        )
    elif declared is list:
        right = any([*map(_clean, value)] == [*map(_clean, each)] for each in accepted)
    elif declared is dict:
        right = any(_is_object(value, each) for each in accepted)
    else:
        right = _clean(value) in map(_clean, accepted)
    return None if right else "value"


def _items_fit(items: list[Any], schema: dict[str, Any], accepted: list[Any]) -> bool:
    """One level down, where an integer may not stand for a float."""
    declared = PYTHON_TYPES.get(schema.get("items", {}).get("type"))
    return declared is None or any(
        not isinstance(each, list) or all(type(x) in (declared, _first_type(each)) for x in items)
        for each in accepted
    )


def _is_object(value: Any, accepted: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(accepted, dict)
        and all(_clean(v) in map(_clean, accepted.get(k, ())) for k, v in value.items())
        and all(name in value or OMITTED in values for name, values in accepted.items())
    )


def _first_type(accepted: list[Any]) -> type | None:
    return next((type(each) for each in accepted if each != OMITTED), None)


def _clean(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return re.sub(r"[ ,./_*^-]", "", value).lower().replace("'", '"')
