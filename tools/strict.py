"""A server that refuses unknown arguments, and whose input schemas every client can read."""

from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, Tool
from pydantic import ValidationError

from inferlab.core.errors import unknown
from inferlab.lab.calls import explained


class StrictServer(MCPServer):
    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            schema = tool.input_schema
            tool.input_schema = {
                **_plain(schema, schema.get("$defs", {})),
                "additionalProperties": False,
            }
        return tools

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        # The SDK ignores an unknown argument, so a misspelt one would silently get its default.
        for tool in await super().list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (extra := [key for key in arguments if key not in known]):
                error = unknown("argument", extra[0], known, f"{name} takes no arguments.")
                raise ToolError(str(explained(error)))
        try:
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            if type(error) is ToolError and isinstance(error.__cause__, ValidationError):
                # pydantic's own message quotes the input, which may be a secret.
                raise ToolError(str(explained(error.__cause__))) from None
            raise


def _plain(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Without `$ref` or nullable unions, which some clients show to the model as plain strings."""
    schema = {key: value for key, value in schema.items() if key not in ("$defs", "title")}
    if schema.get("default", "") in (None, [], {}):
        del schema["default"]
    if "$ref" in schema:
        return _plain(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
    if "anyOf" in schema:
        options = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        if len(options) == 1:
            return _plain(options[0] | schema, definitions)
        schema["anyOf"] = options
    if "properties" in schema:
        schema["properties"] = {
            name: _plain(each, definitions) for name, each in schema["properties"].items()
        }
    return schema
