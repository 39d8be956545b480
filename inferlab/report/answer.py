"""A report's opening: what the runs show, in a few sentences and figures."""

from collections.abc import Iterator

from inferlab.core.comparison import Choice, Comparison, Recommendation, Subject
from inferlab.core.results import Level
from inferlab.report.document import Block, Card, Cards, Material, Point, Points, Text
from inferlab.report.words import cell, dollars, figure, listed, load, percent


def summary(material: Material) -> str:
    if material.comparison:
        return material.comparison.summary
    return " ".join(_alone(subject) for subject in material.subjects)


def blocks(material: Material) -> Iterator[Block]:
    yield Text(summary(material), "answer")
    if material.comparison:
        yield from _compared(material.comparison)
    elif cards := list(_cards_alone(material.subjects[0])):
        yield Cards(cards)


def _compared(comparison: Comparison) -> Iterator[Block]:
    if comparison.quality and comparison.quality.summary not in comparison.summary:
        yield Text(comparison.quality.summary)
    if (advice := comparison.recommendation) is None:
        return
    if cards := list(_choices(advice)):
        yield Cards(cards)
    if advice.summary not in comparison.summary:
        yield Text(advice.summary)
    if advice.warnings:
        yield Points([Point(warning) for warning in advice.warnings])
    if advice.would_change:
        yield Text("What would change the answer", "heading")
        yield Points([Point(change) for change in advice.would_change])


def _choices(advice: Recommendation) -> Iterator[Card]:
    if (choice := advice.one_user) and (speed := choice.user_tok_s or choice.output_tok_s):
        yield Card("Best for one user", f"{figure(speed)} tok/s", _who(choice, loaded=False))
    if choice := advice.most_throughput:
        yield Card("Most throughput", f"{cell(choice.output_tok_s)} tok/s", _who(choice))
    for terms, choice in (
        ("", advice.cheapest_per_token),
        (", on demand", advice.cheapest_per_token_on_demand),
        (", spot", advice.cheapest_per_token_spot),
    ):
        if choice and choice.usd_per_mtok is not None:
            price = dollars(choice.usd_per_mtok)
            yield Card(f"Cheapest per million tokens{terms}", price, _who(choice))
    if (choice := advice.cheapest_per_hour) and choice.usd_per_hour is not None:
        yield Card("Cheapest per hour", dollars(choice.usd_per_hour), _who(choice, loaded=False))


def _who(choice: Choice, loaded: bool = True) -> str:
    at = f", at {load(choice.users, choice.rate)}" if loaded else ""
    tied = f"; tied with {listed(choice.tied_with)}" if choice.tied_with else ""
    return choice.label + at + tied


def _alone(subject: Subject) -> str:
    result, said = subject.result, []
    if result.state != "done":
        said.append(f"This run did not finish: its state is {result.state}.")
    if quality := result.quality:
        marked = quality.correct + quality.wrong + quality.cut_off
        said.append(
            f"{result.engine} answered {quality.correct:,} of {marked:,} {quality.suite} "
            "questions correctly."
        )
        if missing := quality.errored + quality.unanswered:
            said.append(f"Another {missing:,} got no reply.")
    elif verdict := result.scale_out or result.capacity:
        said.append(verdict.summary)
    elif best := _busiest(subject):
        first = result.levels[0]
        said.append(f"{result.engine} reached {_at(best)}.")
        if first is not best and first.output_tok_s:
            said.append(f"It gave {_at(first)}.")
        if failed := sum(level.failed for level in result.levels):
            said.append(
                f"{failed:,} of {sum(x.requests for x in result.levels):,} requests failed."
            )
    else:
        said.append("No throughput was measured.")
    return " ".join(said)


def _at(level: Level) -> str:
    said = f"{cell(level.output_tok_s)} tokens a second at {load(level.users, level.rate)}"
    if level.ttft_p50_ms is None:
        return said
    return f"{said}, with the first token after {figure(level.ttft_p50_ms)} ms at the median"


def _busiest(subject: Subject) -> Level | None:
    known = [level for level in subject.result.levels if level.output_tok_s]
    return max(known, key=lambda level: level.output_tok_s or 0, default=None)


def _cards_alone(subject: Subject) -> Iterator[Card]:
    if (quality := subject.result.quality) and quality.score_ci:
        interval = " to ".join(map(percent, quality.score_ci))
        yield Card("Score", percent(quality.score), f"95% interval: {interval}")
    if (best := _busiest(subject)) is None:
        return
    first, at = subject.result.levels[0], f"at {load(best.users, best.rate)}"
    if first.user_tok_s:
        speed = f"{figure(first.user_tok_s)} tok/s"
        yield Card("Speed per user", speed, f"at {load(first.users, first.rate)}")
    yield Card("Most throughput", f"{cell(best.output_tok_s)} tok/s", at)
    if best.ttft_p95_ms:
        yield Card("p95 time to first token", f"{figure(best.ttft_p95_ms)} ms", at)
    if best.usd_per_mtok:
        yield Card("Per million output tokens", dollars(best.usd_per_mtok), at)
