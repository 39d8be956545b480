"""`inferlab setup`: the steps that the user takes once, and that no assistant can."""

import json
import re
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from inferlab.cli.runner import JsonOption, app, reporting_errors
from inferlab.core.errors import LabError
from inferlab.core.results import Result
from inferlab.lab import setup
from inferlab.lab.calls import call
from inferlab.lab.lab import Lab

# No separators: 1,000 and 1.000 each mean a thousand to some people and one to others.
_DOLLARS = re.compile(r"\$?\s*([0-9]{1,9}(?:\.[0-9]{1,2})?|\.[0-9]{1,2})\s*(?:\$|usd)?", re.I)

group = typer.Typer(
    help="Prepare a cloud account, and set the budget.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(group, name="setup")


@group.command()
def aws(
    region: Annotated[str | None, Option(help="Default: config.toml's, then AWS's own.")] = None,
    hf_token_env: Annotated[
        str | None, Option(metavar="VAR", help="Store this variable's Hugging Face token in AWS.")
    ] = None,
    hf_token_secret: Annotated[
        str | None, Option(metavar="NAME", help="Use the token that is in this secret of yours.")
    ] = None,
    policy: Annotated[
        bool, Option("--policy", help="Only print the IAM policy that the tools need.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Remove what this made in the region.")] = False,
    yes: Annotated[bool, Option("--yes", help="With --undo: delete files without asking.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make the instance role, a security group with no open port, and a private bucket."""

    def agreed(loss: str) -> bool:
        typer.echo(loss, err=True)
        return yes or (sys.stdin.isatty() and typer.confirm("Delete them?", err=True))

    with reporting_errors(as_json):
        if policy + undo + bool(hf_token_env or hf_token_secret) > 1:
            raise LabError("--policy, --undo and a token do not go together.", "Give only one.")
        if policy:
            typer.echo(json.dumps(setup.aws_policy(Lab.from_environment()), indent=2))
            return
        if undo:
            done = call(lambda lab: setup.undo_aws(lab, region, agreed))
        else:
            done = call(lambda lab: setup.set_up_aws(lab, region, hf_token_env, hf_token_secret))
    lines = [f"AWS account {done.account}, {done.region}", *done.pieces]
    if done.policy:
        heading = "The tools need no more than this IAM policy:"
        lines = [heading, json.dumps(done.policy, indent=2), "", *lines]
    _show(done, lines, as_json)


@group.command()
def gcp(
    project: Annotated[
        str | None, Option(metavar="ID", help="Default: config.toml's, then the sign-in's.")
    ] = None,
    region: Annotated[str | None, Option(help="Default: config.toml's, then us-central1.")] = None,
    stop_account: Annotated[
        str | None,
        Option(metavar="EMAIL", help="Have this service account delete services at the deadline."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a Google Cloud project's APIs and your roles for Cloud Run, and make it the default."""
    with reporting_errors(as_json):
        done = call(lambda lab: setup.set_up_gcp(lab, project, region, stop_account))
    lines = [f"Google Cloud project {done.project}, {done.region}"]
    for check in done.checks:
        lines.append(f"{check.state:<9}{check.name}{check.detail and ': '}{check.detail}")
        lines += [f"{'':<9}{check.cure}"] if check.cure else []
    _show(done, [*lines, *done.notes], as_json)
    if not done.ok:
        raise typer.Exit(1)


@group.command(context_settings={"ignore_unknown_options": True})  # so that -5 gets our answer
def budget(
    usd: Annotated[str | None, Argument(help="Dollars. Leave it out to see the budget.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Cap all cloud spending, past and reserved, that this home records."""
    with reporting_errors(as_json):
        now = call(setup.budget if usd is None else lambda lab: setup.set_budget(lab, _usd(usd)))
    line = (
        f"Budget ${now.budget_usd:,.2f}: ${now.spent_usd:,.2f} spent, "
        f"${now.reserved_usd:,.2f} reserved, ${now.left_usd:,.2f} left."
    )
    held = [f"Study {study} holds money until it ends or is cancelled." for study in now.studies]
    _show(now, [line, *held], as_json)


def _usd(text: str) -> float:
    if match := _DOLLARS.fullmatch(text.strip()):
        return float(match[1])
    raise LabError(
        f"{text[:40]!r} is not an amount of dollars.",
        "Write it as 20 or 1250.50, with no thousands separator. A shell drops part of $20.",
    )


def _show(result: Result, lines: list[str], as_json: bool) -> None:
    notes = [str(note) for note in (result.billing, result.next_step) if note]
    typer.echo(result.model_dump_json(indent=2) if as_json else "\n".join([*lines, *notes]))
