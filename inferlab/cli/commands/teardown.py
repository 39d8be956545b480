"""Commands that end instances and prove it."""

from typing import Annotated

from typer import Option

from inferlab.cli.options import Name
from inferlab.cli.runner import command
from inferlab.core.results import Result
from inferlab.lab import teardown
from inferlab.lab.lab import Lab


@command("terminate")
def terminate(
    lab: Lab,
    name: Name,
    force: Annotated[
        bool, Option("--force", help="If unreachable: forget an SSH one; keep trying a cloud's.")
    ] = False,
) -> Result:
    """End an instance, and check that it is gone."""
    return teardown.terminate(lab, name, force)


@command("audit")
def audit(
    lab: Lab,
    provider: Annotated[str | None, Option(help="Default: all in use.")] = None,
    region: Annotated[str | None, Option(help="A cloud's region, or all.")] = None,
) -> Result:
    """List all that still runs or bills."""
    return teardown.audit(lab, provider, region)
