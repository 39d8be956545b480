"""Every tool, in the order of an experiment."""

from mcp.server.mcpserver import MCPServer

from . import (
    compare,
    deploy,
    imports,
    measure,
    offers,
    plan,
    quality,
    report,
    study,
    teardown,
    verify,
)

STAGES = (offers, plan, deploy, verify, measure, quality, study, imports, compare, report, teardown)


def add_to(server: MCPServer, only: str | None = None) -> None:
    for stage in STAGES:
        stage.tools.add_to(server, only)
