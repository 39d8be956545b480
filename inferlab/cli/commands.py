"""The commands. Each calls the use case behind the tool of the same meaning."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inferlab import __version__
from inferlab.cli import compare, imports, offers, quality, report, scale_out, setup, stage, study
from inferlab.cli.runner import Detach, JsonOption, app, command, follow, reporting_errors, waiting
from inferlab.core.errors import LabError
from inferlab.core.model_names import STARTER_MODEL
from inferlab.core.orders import Order
from inferlab.core.results import Result
from inferlab.core.settings import Settings
from inferlab.core.workload import CapacityWorkload, Question, SweepWorkload
from inferlab.lab import chat, endpoints, history, instances, measure, teardown
from inferlab.lab.deployments import DEPLOYABLE
from inferlab.lab.lab import Lab

# Each adds its commands to the app.
__all__ = [
    "app",
    "compare",
    "imports",
    "offers",
    "quality",
    "report",
    "scale_out",
    "setup",
    "stage",
    "study",
]

Name = Annotated[str, Argument(help="The instance's name.")]
RunId = Annotated[str, Argument(help="The run's id.")]
Price = Annotated[float | None, Option(help="The machine's price, for cost per million tokens.")]
Provider = Annotated[str | None, Option(help="local (the default), ssh, aws or cloudrun.")]
SshHost = Annotated[str | None, Option(help="user@host, or a name from ~/.ssh/config.")]
SkipFitCheck = Annotated[
    bool, Option("--skip-fit-check", help="Start it even if the plan says it cannot run.")
]
Slots = Annotated[int | None, Option(help="Requests served at once. Default 4.")]
Context = Annotated[int | None, Option(help="Tokens per request. Default 4096.")]
Others = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any other setting; args and env take JSON."),
]
ENGINE = Option(help=f"One of: {', '.join(DEPLOYABLE)}.")
MODEL = Option(help="A Hugging Face id (repo:QUANT), an Ollama tag, or a path on the host.")
TTL = Option(help="Minutes from now until the instance ends by itself.")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"inferlab {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@command("plan")
def plan(
    lab: Lab,
    engine: Annotated[str, ENGINE],
    order: Order,
    model: Annotated[str, MODEL] = STARTER_MODEL,
    provider: Provider = None,
    gpu: Annotated[str | None, Option(help="Such as T4. Default: the host's own.")] = None,
    host_ram_gib: Annotated[float | None, Option(min=0, help="Goes with --gpu.")] = None,
    host: SshHost = None,
    slots: Slots = None,
    context: Context = None,
    others: Others = None,
    usd_per_hour: Price = None,
) -> Result:
    """Say whether a model fits, and how fast it should be. Starts nothing."""
    from inferlab.lab import plans

    return plans.plan(
        lab,
        engine=engine,
        model=model,
        settings=_settings(slots, context, others) or Settings(),
        gpu=gpu,
        host_ram_gib=host_ram_gib,
        provider=provider,
        host=host,
        usd_per_hour=usd_per_hour,
        order=order,
    )


@command("inspect")
def inspect(
    lab: Lab,
    name: Annotated[str | None, Argument(help="An instance. Default: this machine.")] = None,
    host: SshHost = None,
) -> Result:
    """Show a machine's GPUs, CPU and memory, and who else is using it."""
    from inferlab.lab.inspect import inspect_host

    return inspect_host(lab.machine_of(name, host))


@command("create")
def create(
    lab: Lab,
    name: Name,
    engine: Annotated[str, ENGINE],
    order: Order,
    model: Annotated[str, MODEL] = STARTER_MODEL,
    provider: Provider = None,
    host: SshHost = None,
    slots: Slots = None,
    context: Context = None,
    others: Others = None,
    usd_per_hour: Price = None,
    ttl_minutes: Annotated[float | None, TTL] = None,
    skip_fit_check: SkipFitCheck = False,
    detach: Detach = False,
) -> Result:
    """Install and start an engine with a model."""
    with waiting(detach) as wait:
        return instances.create(
            lab,
            wait,
            name=name,
            engine=engine,
            model=model,
            settings=_settings(slots, context, others) or Settings(),
            provider=provider,
            host=host,
            usd_per_hour=usd_per_hour,
            ttl_minutes=ttl_minutes,
            order=order,
            skip_fit_check=skip_fit_check,
        )


@command("deploy")
def deploy(
    lab: Lab,
    name: Name,
    engine: Annotated[str | None, ENGINE] = None,
    model: Annotated[str | None, MODEL] = None,
    slots: Slots = None,
    context: Context = None,
    others: Others = None,
    skip_fit_check: SkipFitCheck = False,
    detach: Detach = False,
) -> Result:
    """Replace an instance's engine, model or settings. Settings are replaced as a whole."""
    settings = _settings(slots, context, others)
    with waiting(detach) as wait:
        return instances.deploy(
            lab,
            wait,
            name,
            engine=engine,
            model=model,
            settings=settings,
            skip_fit_check=skip_fit_check,
        )


@command("attach")
def attach(
    lab: Lab,
    name: Name,
    url: Annotated[str, Argument(help="An OpenAI-compatible server, with or without /v1.")],
    model: Annotated[str | None, Option(help="Needed if it serves several.")] = None,
    engine: Annotated[str | None, Option(help="Default: detected.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds the API key.")] = None,
    header_env: Annotated[
        list[str] | None, Option(metavar="HEADER=VARIABLE", help="An extra header.")
    ] = None,
    ca_file: Annotated[str | None, Option(help="PEM file of a private CA.")] = None,
    usd_per_hour: Price = None,
) -> Result:
    """Adopt a server that is already running."""
    return endpoints.attach(
        lab,
        name=name,
        url=url,
        model=model,
        engine=engine,
        api_key_env=api_key_env,
        headers_env=_pairs("--header-env", header_env),
        ca_file=ca_file,
        usd_per_hour=usd_per_hour,
    )


@command("progress")
def progress(lab: Lab, name: Name, detach: Detach = False) -> Result:
    """Wait for an install, and show its stages."""
    with waiting(detach) as wait:
        return instances.progress(lab, wait, name)


@command("list")
def list_instances(
    lab: Lab, ended: Annotated[bool, Option("--all", help="Also those that have ended.")] = False
) -> Result:
    """List instances, with cost so far and deadline."""
    return instances.list_all(lab, ended)


@command("logs")
def logs(
    lab: Lab, name: Name, lines: Annotated[int, Option(min=1, help="At most.")] = 40
) -> Result:
    """Show the end of an engine's log, and diagnose it."""
    return instances.logs(lab, name, lines)


@command("update")
def update(
    lab: Lab,
    name: Name,
    ttl_minutes: Annotated[float | None, TTL] = None,
    min_instances: Annotated[int | None, Option(help="Of a service.")] = None,
    max_instances: Annotated[int | None, Option(help="Of a service.")] = None,
) -> Result:
    """Move an instance's deadline, or change a service's scaling."""
    return instances.update(lab, name, ttl_minutes, min_instances, max_instances)


@command("verify")
def verify(lab: Lab, name: Name) -> Result:
    """Check that the model gives a real reply."""
    return chat.verify(lab, name)


@command("verify-gpu")
def verify_gpu(lab: Lab, name: Name) -> Result:
    """Check that the build's kernels run on the GPU."""
    from inferlab.lab.gpu_checks import verify_gpu_arch

    return verify_gpu_arch(lab, name)


@command("verify-patch")
def verify_patch(lab: Lab, name: Name) -> Result:
    """Check a patch in the image, in the module, and in what is running."""
    from inferlab.lab.gpu_checks import verify_patch

    return verify_patch(lab, name)


@command("query")
def query(lab: Lab, name: Name, question: Question) -> Result:
    """Send one prompt."""
    return chat.query(lab, name, question)


@command("sweep", afterwards=report.name_report)
def sweep(lab: Lab, name: Name, workload: SweepWorkload, detach: Detach = False) -> Result:
    """Measure at each level of load. Ctrl-C cancels, and keeps what was measured."""
    return follow(lab, measure.start(lab, name, workload), detach)


@command("capacity")
def capacity(lab: Lab, name: Name, workload: CapacityWorkload, detach: Detach = False) -> Result:
    """Find the most load that meets latency targets."""
    return follow(lab, measure.start(lab, name, workload), detach)


@command("show")
def show(lab: Lab, run: RunId, detach: Detach = False) -> Result:
    """Wait for a run, and show its results."""
    with waiting(detach) as wait:
        return history.get(lab, wait, run)


@command("cancel")
def cancel(lab: Lab, run: RunId) -> Result:
    """Stop a run, and keep what it measured."""
    return history.cancel(lab, run)


@command("runs")
def list_runs(
    lab: Lab,
    limit: Annotated[int, Option(min=1, help="At most.")] = 20,
    offset: Annotated[int, Option(min=0, help="Runs to skip.")] = 0,
) -> Result:
    """List runs, newest first."""
    return history.list_all(lab, limit, offset)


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


@app.command()
def register(
    client: Annotated[str, Argument(help="claude-code, codex, gemini, cursor or vscode.")],
    write: Annotated[bool, Option("--write", help="Write the entry, not print it.")] = False,
    file: Annotated[Path | None, Option(help="Default: the client's own user file.")] = None,
    name: Annotated[str | None, Option(help="The server's name in the client.")] = None,
    forward: Annotated[
        list[str] | None, Option(metavar="VAR", help="Pass this variable to the server too.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print or write the entry that registers the MCP server with an assistant."""
    from inferlab.cli import clients

    with reporting_errors(as_json):
        entry = clients.register(
            client,
            name=name or clients.server_name(),
            forward=forward or (),
            write=write,
            file=file,
        )
    if as_json:
        typer.echo(json.dumps(vars(entry), indent=2, default=str))
        return
    if not entry.written:
        typer.echo(entry.text)
    where = f"Written to {entry.path}." if write else f"Add it to {entry.path}, or use --write."
    typer.echo("\n".join([where, *entry.notes]), err=True)


def _settings(slots: int | None, context: int | None, others: list[str] | None) -> Settings | None:
    given: dict[str, Any] = _pairs("--set", others)
    for key in {"args", "env"} & set(given):
        try:
            given[key] = json.loads(given[key])
        except ValueError:
            raise LabError(
                f"--set {key} takes JSON.", """Write args='["-t", "2"]' or env='{"A": "1"}'."""
            ) from None
    given |= {key: n for key, n in (("slots", slots), ("context", context)) if n is not None}
    return Settings(**given) if given else None


def _pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or ()]
    if not all(equals for _, equals, _ in parts):
        raise LabError(f"{option} takes KEY=VALUE.", "See --help.")
    return {key: value for key, _, value in parts}
