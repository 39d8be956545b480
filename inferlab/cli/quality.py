"""`inferlab eval` and `inferlab misses`."""

from typing import Annotated

from typer import Argument, Option

from inferlab.cli.runner import Detach, command, follow, waiting
from inferlab.core.quality import EvalRequest
from inferlab.core.results import Result, RunResult
from inferlab.lab import evals, runs
from inferlab.lab.lab import Lab


@command("eval")
def run_eval(
    lab: Lab,
    name: Annotated[str, Argument(help="The instance's name.")],
    request: EvalRequest,
    detach: Detach = False,
) -> Result:
    """Score a model's answers. Ctrl-C cancels, and keeps them for --resume."""
    return follow(lab, evals.start(lab, name, request), detach)


@command("misses")
def misses(
    lab: Lab,
    run: Annotated[str, Argument(help="The run's id.")],
    limit: Annotated[int, Option(min=1, help="At most.")] = 20,
    offset: Annotated[int, Option(min=0, help="Misses to skip.")] = 0,
    full: Annotated[bool, Option("--full", help="Whole questions and replies.")] = False,
) -> Result:
    """Show the questions that an eval got wrong, cut off or failed on."""
    with waiting(detach=True) as wait:
        result = runs.get(lab, wait, run)
    evals.list_misses(lab, result, offset, limit, full)
    return result


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def interval(shares: list[float] | None) -> str | None:
    return " to ".join(f"{end:.1%}" for end in shares) if shares else None


def show_eval(result: RunResult) -> None:
    from inferlab.cli.render import prose, say, table

    if (quality := result.quality) is None:
        return
    counts = ["questions", "correct", "wrong", "cut_off", "errored"]
    counts += ["unanswered"] * bool(quality.unanswered)
    score = [percent(quality.score), interval(quality.score_ci)]
    table(
        ["suite", *(name.replace("_", " ") for name in counts), "score", "95% interval"],
        [[quality.suite, *(getattr(quality, name) for name in counts), *score]],
    )
    for miss in quality.misses:
        prose(f"Line {miss.line}, {miss.mark.replace('_', ' ')}: {miss.why}", "bold")
        shown = {"asked": miss.question, "expected": miss.expected, "reply": miss.reply_end}
        for label, text in shown.items():
            say(f"  {label}: {' '.join(text.split())}")
    if quality.misses_left_off:
        total = len(quality.misses) + quality.misses_left_off
        say(f"{len(quality.misses)} of {total} misses. See: inferlab misses {result.run}", "dim")
