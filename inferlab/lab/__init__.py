"""The use cases, which the MCP tools and the CLI both call."""
