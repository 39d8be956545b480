"""`inferlab plot` and `inferlab report`, and the report that ends a sweep."""

from typing import Annotated

from typer import Argument, Option

from inferlab.cli.runner import command
from inferlab.core.errors import LabError
from inferlab.core.reports import ChartName, ReportFormat
from inferlab.core.results import Result, RunResult
from inferlab.lab.calls import call
from inferlab.lab.lab import Lab

Runs = Annotated[list[str], Argument(help="The runs' ids.")]
Target = Annotated[
    str | None, Option(help="A file or a folder. Default: reports/ in inferlab's home.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]


@command("plot")
def plot(
    lab: Lab,
    runs: Runs,
    chart: Annotated[ChartName | None, Option(help="Default: an overview.")] = None,
    path: Target = None,
    overwrite: Overwrite = False,
) -> Result:
    """Draw runs as a PNG."""
    from inferlab.lab import reports

    return reports.plot(lab, runs, chart, path, overwrite)


@command("report")
def report(
    lab: Lab,
    runs: Runs,
    format: Annotated[ReportFormat | None, Option(help="Default: as --path ends, or html.")] = None,
    title: Annotated[str | None, Option(help="Its heading.")] = None,
    path: Target = None,
    overwrite: Overwrite = False,
    pool: Annotated[bool, Option("--pool", help="Take runs of one set-up together.")] = False,
) -> Result:
    """Write one file with the answer, the evidence and the commands that repeat it."""
    from inferlab.lab import reports

    return reports.write(lab, runs, format, path, overwrite, title, pool=pool)


def name_report(result: Result) -> None:
    """The figures are already shown and saved, so a report that fails is only mentioned."""
    from inferlab.cli.render import prose, say
    from inferlab.lab import reports

    if isinstance(result, RunResult) and result.state != "running" and result.levels:
        try:
            say(f"Report: {call(lambda lab: reports.write(lab, [result.run])).path}")
        except LabError as error:
            prose(f"No report was written. {error.cause}", "yellow")
