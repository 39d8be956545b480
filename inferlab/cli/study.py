"""`inferlab study`, and `inferlab demo`, which is the study that any laptop can run."""

from typing import Annotated

from typer import Argument, Option

from inferlab.cli.runner import Detach, command, follow
from inferlab.core.results import Result
from inferlab.core.study import Booking, StudyResult
from inferlab.lab.lab import Lab

DEMO = "cpu-engines"


def show_figures(result: Result) -> None:
    """A finished study's figures, which a tool's reply leaves to the report."""
    from inferlab.cli.render import level_table, prose, say
    from inferlab.lab import compare
    from inferlab.lab.studies.selection import select

    lab = Lab.from_environment()
    for verdict in result.comparisons if isinstance(result, StudyResult) else ():
        say("")
        say(" ".join(filter(None, [f"Comparison {verdict.id}", verdict.name])), "bold")
        chosen = select(lab, [verdict.id])
        subjects = compare.load(lab, chosen.runs, chosen.pool)
        sweeps = compare.labelled([each for each in subjects if each.run.kind == "sweep"])
        if levels := [(each.label, level) for each in sweeps for level in each.result.levels]:
            level_table(levels)
        for each in subjects:
            if found := each.result.capacity or each.result.scale_out:
                prose(f"[{each.label}]: {found.summary}")
        prose(verdict.summary, "bold")
        say(f"Report: {verdict.report}")


@command("demo", afterwards=show_figures)
def demo(lab: Lab) -> Result:
    """Install, verify, measure, compare and remove real engines on this machine."""
    return study(lab, DEMO)


@command("study", afterwards=show_figures)
def study(
    lab: Lab,
    file: Annotated[str, Argument(help=f"A TOML file, or one that comes with inferlab: {DEMO}.")],
    preview: Annotated[bool, Option("--preview", help="Give its time and cost only.")] = False,
    detach: Detach = False,
) -> Result:
    """Deploy, verify and measure each variant, then report, tear down and audit. The same command
    resumes a study that was killed. Ctrl-C cancels, and tears down."""
    from inferlab.lab.studies import control

    return control.preview(lab, file) if preview else follow(lab, control.start(lab, file), detach)


def show_study(result: StudyResult) -> None:
    from inferlab.cli.render import body, prose, say, table

    name = f" {result.run}" if result.run else ""
    say(f"Study{name}: {result.title}: {result.progress or result.state}", "bold")
    if result.state == "preview":
        _show_preview(result)
        return
    table(
        ["variant", "state", "runs"],
        [(row.variant, row.state, " ".join(row.runs)) for row in result.variants],
        left=3,
    )
    for row in result.variants:
        if row.error:
            prose(f"{row.variant}: {row.error}", "yellow")
    if result.error:
        prose(result.error, "bold red")
    if result.cost_usd:
        say(f"It has cost {'at most ' * result.cost_at_most}${result.cost_usd:,.4f}.")
    if result.audit:
        body(result.audit)


def _show_preview(result: StudyResult) -> None:
    from inferlab.cli.render import say, table

    fits = {True: "yes", False: "no", None: None}
    rows = [(r.variant, fits[r.fits], ", ".join(r.doubts), r.minutes) for r in result.variants]
    table(["variant", "fits", "findings", "minutes"], rows, left=3)
    say("")
    headers = ["place", "provider", "minutes", "lifetime", "$ an hour", "$ expected", "$ at worst"]
    table(headers, map(_place_row, result.places), left=2)
    say(f"About {result.minutes:,.0f} minutes; at worst ${result.worst_case_usd:,.2f} in clouds.")


def _place_row(booking: Booking) -> list[object]:
    minutes = [each and round(each) for each in (booking.minutes, booking.ttl_minutes)]
    dollars = [booking.usd_per_hour, booking.expected_usd, booking.worst_case_usd]
    return [booking.place, booking.provider, *minutes, *(usd and f"{usd:.2f}" for usd in dollars)]
