"""The whole loop on two real engines, for someone who has just cloned the project."""

import json
from functools import partial

import typer

from inferlab.cli import render
from inferlab.cli.runner import EXIT_BAD_NEWS, waiting
from inferlab.core.errors import LabError
from inferlab.core.model_names import STARTER_MODEL
from inferlab.core.results import Result, RunResult
from inferlab.core.settings import Settings
from inferlab.core.workload import SweepWorkload
from inferlab.lab import chat, instances, measure, reports, runs, teardown
from inferlab.lab.calls import call
from inferlab.lab.lab import Lab

ENGINES = ("llama.cpp", "ollama")
SETTINGS = Settings(slots=4, context=1024)
WORKLOAD = SweepWorkload(users=[1, 4], input_tokens=[64], output_tokens=32, requests_per_user=2)


def run_demo(as_json: bool) -> None:
    render.console.quiet = as_json
    measured = [call(partial(_loop, engine=engine)) for engine in ENGINES]
    audit = call(teardown.audit)
    report = call(lambda lab: reports.write(lab, [run.run for run in measured]))
    render.say("")
    render.level_table([(run.engine, level) for run in measured for level in run.levels])
    render.say("")
    for run in measured:
        render.findings(run.findings, run.engine)
    render.show(audit)
    render.say(f"Report: {report.path}")
    if as_json:
        dumped = [run.model_dump() for run in measured]
        whole = {"runs": dumped, "audit": audit.model_dump(), "report": report.path}
        typer.echo(json.dumps(whole, indent=2))
    if any(item.instance == _name(engine) for item in audit.items for engine in ENGINES):
        raise typer.Exit(EXIT_BAD_NEWS)


def _name(engine: str) -> str:
    return f"demo-{engine}"


def _loop(lab: Lab, engine: str) -> RunResult:
    name = _name(engine)
    try:
        with waiting() as wait:
            instance = instances.create(
                lab, wait, name=name, engine=engine, model=STARTER_MODEL, settings=SETTINGS
            )
        _require(instance.state == "ready", instance)
        health = chat.verify(lab, name)
        _require(bool(health.ok), health)
        with waiting() as wait:
            run = runs.get(lab, wait, measure.start(lab, name, WORKLOAD))
        if run.state != "done":
            _require(False, run)
        return run
    finally:
        if instances.live_snapshot(lab, name):
            render.body(teardown.terminate(lab, name))


def _require(ok: bool, result: Result) -> None:
    render.body(result)
    if not ok:
        render.findings(result.findings)
        cause = getattr(result, "error", None) or getattr(result, "summary", "")
        raise LabError(f"The demo stopped. {cause}", "Fix the cause and run it again.")
