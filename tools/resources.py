"""Runs and reports as MCP resources, for clients that let a user attach them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ResourceError

from inferlab.core.errors import LabError
from inferlab.lab import history, reports
from inferlab.lab.calls import explained
from inferlab.lab.lab import Lab
from inferlab.lab.waiting import Wait

JSON = "application/json"
MOST_LISTED = 100
MEDIA_TYPES = {
    "html": "text/html",
    "md": "text/markdown",
    "csv": "text/csv",
    "json": JSON,
    "png": "image/png",
}


def add_to(server: MCPServer) -> None:
    server.resource("inferlab://runs", name="runs", mime_type=JSON)(_runs)
    server.resource("inferlab://runs/{run}", name="run", mime_type=JSON)(_run)
    server.resource(reports.URI, name="reports", mime_type=JSON)(_reports)
    for ending, media_type in MEDIA_TYPES.items():
        uri = f"{reports.URI}/{{name}}.{ending}"
        server.resource(uri, name=f"{ending} file", mime_type=media_type)(_reader(ending))


def _runs() -> str:
    """The newest runs. Each is at inferlab://runs/ID."""
    with _lab() as lab:
        return history.list_all(lab, MOST_LISTED).model_dump_json()


def _run(run: str) -> str:
    """A run's whole result, never shortened."""
    with _lab() as lab:
        return history.get(lab, Wait(0), run).model_dump_json()


def _reports() -> str:
    """The URIs of the newest reports and charts."""
    with _lab() as lab:
        names = reports.saved(lab)
    uris = [f"{reports.URI}/{name}" for name in names[:MOST_LISTED]]
    return json.dumps({"reports": uris, "total": len(names)})


def _reader(ending: str) -> Callable[[str], str | bytes]:
    def read(name: str) -> str | bytes:
        """A report or chart in inferlab's home."""
        with _lab() as lab:
            content = reports.read(lab, f"{name}.{ending}")
        return content if ending == "png" else content.decode(errors="replace")

    return read


@contextmanager
def _lab() -> Iterator[Lab]:
    try:
        yield Lab.from_environment()
    except (LabError, OSError) as error:
        raise ResourceError(str(explained(error))) from None
