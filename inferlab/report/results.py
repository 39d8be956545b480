"""The figures: charts, the runs head to head, and each run's own tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from inferlab.core.comparison import METRICS, ComparedLevel, Comparison, Subject
from inferlab.core.platform import ScaleOut
from inferlab.core.quality import Quality
from inferlab.core.reports import CURVES, TIMELINES
from inferlab.report.document import Block, Charts, Point, Points, Text, tabulate
from inferlab.report.words import figure, load, percent, spaced, with_interval

TIMES = "\N{MULTIPLICATION SIGN}"
TERMS = (
    "Brackets and error bars are 95% intervals across repeats. TTFT is the time to the first "
    "token, and TPOT the time for each one after it. A dash is unknown, not zero."
)


def blocks(subjects: Sequence[Subject], comparison: Comparison | None) -> Iterator[Block]:
    if any(subject.result.levels for subject in subjects):
        yield Charts(CURVES)
        yield Text(TERMS, "aside")
    if comparison and comparison.levels:
        yield from _head_to_head(comparison)
    for subject in subjects:
        if subject.result.levels:
            yield from _levels(subject)
        if subject.result.scale_out:
            yield from _scale_out(subject.label, subject.result.scale_out)
    if evals := [(s.label, s.result.quality) for s in subjects if s.result.quality]:
        yield from _quality(evals, comparison)
    yield Charts(TIMELINES)


def _head_to_head(comparison: Comparison) -> Iterator[Block]:
    labels = {run.run: run.label for run in comparison.runs}

    def figure_of(label: str, level: ComparedLevel) -> str | None:
        return next((with_interval(f.value, f.ci) for f in level.figures if f.label == label), None)

    columns: dict[str, Callable[[ComparedLevel], object]] = {
        "Load": lambda level: load(level.users, level.rate),
        "Tokens in": lambda level: level.input_tokens,
        "Ahead": lambda level: labels.get(level.winner or "", "no clear winner"),
        "Best over second": lambda level: level.ratio and f"{figure(level.ratio)}{TIMES}",
    }
    # The space keeps a run that is called Load from taking that column.
    columns |= {f"{label} ": partial(figure_of, label) for label in labels.values()}
    yield Text(f"Head to head: {METRICS[comparison.metric].words}, tok/s", "heading")
    yield tabulate(comparison.levels, columns, figures_from=3)


def _levels(subject: Subject) -> Iterator[Block]:
    yield Text(subject.label, "heading")
    yield tabulate(
        subject.result.levels,
        {
            "Load": lambda x: load(x.users, x.rate),
            "Tokens in": lambda x: x.input_tokens and round(x.input_tokens),
            "Sent": lambda x: x.requests,
            "Failed": lambda x: x.failed,
            "Output tok/s": lambda x: with_interval(x.output_tok_s, x.output_tok_s_ci),
            "Tok/s a user": lambda x: x.user_tok_s,
            "TTFT p50, ms": lambda x: with_interval(x.ttft_p50_ms, x.ttft_p50_ms_ci),
            "TTFT p95, ms": lambda x: x.ttft_p95_ms,
            "TPOT p50, ms": lambda x: x.tpot_p50_ms,
            "$ a million": lambda x: x.usd_per_mtok,
            "Meets targets": lambda x: x.meets_targets,
        },
    )
    doubted: dict[str, list[str]] = {}
    for level in subject.result.levels:
        for code in level.doubts:
            doubted.setdefault(spaced(code), []).append(load(level.users, level.rate))
    if doubted:
        doubts = "; ".join(
            f"{code} ({', '.join(dict.fromkeys(at))})" for code, at in doubted.items()
        )
        yield Text(f"Read with the findings: {doubts}.", "aside")
    if capacity := subject.result.capacity:
        yield Text(capacity.summary)


def _scale_out(label: str, timeline: ScaleOut) -> Iterator[Block]:
    yield Text(f"Scaling out: {label}", "heading")
    yield Text(timeline.summary)
    if timeline.instances:
        yield tabulate(
            timeline.instances,
            {
                "Instance": lambda x: x.number,
                "Started, s": lambda x: x.started_s,
                "Probe passed, s": lambda x: x.probe_passed_s,
                "First request, s": lambda x: x.first_request_s,
                "First answer, s": lambda x: x.first_answer_s,
                "Billed idle, s": lambda x: x.billed_before_serving_s,
                "Billed idle, $": lambda x: x.billed_before_serving_usd,
            },
        )
    if timeline.phases:
        yield tabulate(
            timeline.phases,
            {
                "Phase": lambda x: x.name,
                "From, s": lambda x: x.from_s,
                "To, s": lambda x: x.to_s,
                "Sent": lambda x: x.requests,
                "Failed": lambda x: x.failed,
                "TTFT p50, ms": lambda x: x.ttft_p50_ms,
                "TTFT p95, ms": lambda x: x.ttft_p95_ms,
                "TTFT max, ms": lambda x: x.ttft_max_ms,
            },
        )
    if timeline.strategies:
        yield tabulate(
            timeline.strategies,
            {
                "Strategy": lambda x: spaced(x.name),
                "What it means": lambda x: x.summary,
                "$ a month": lambda x: x.usd_per_month,
                "$ a scale-out": lambda x: x.usd_per_scale_out,
            },
            figures_from=None,
        )


def _quality(evals: list[tuple[str, Quality]], comparison: Comparison | None) -> Iterator[Block]:
    yield Text("Answer quality", "heading")
    yield tabulate(
        evals,
        {
            "Run": lambda x: x[0],
            "Suite": lambda x: x[1].suite,
            "Questions": lambda x: x[1].questions,
            "Correct": lambda x: x[1].correct,
            "Wrong": lambda x: x[1].wrong,
            "Cut off": lambda x: x[1].cut_off,
            "Errored": lambda x: x[1].errored,
            "Unanswered": lambda x: x[1].unanswered or None,
            "Score": lambda x: percent(x[1].score),
            "95% interval": lambda x: x[1].score_ci and " to ".join(map(percent, x[1].score_ci)),
        },
        figures_from=2,
    )
    if comparison and comparison.quality and comparison.quality.pairs:
        yield tabulate(
            comparison.quality.pairs,
            {
                "First": lambda x: x.first,
                "Second": lambda x: x.second,
                "Better": lambda x: x.better or "no clear winner",
                "Shared questions": lambda x: x.questions,
                "Only first right": lambda x: x.only_first_correct,
                "Only second right": lambda x: x.only_second_correct,
                "p, exact McNemar": lambda x: x.p_value,
            },
            figures_from=3,
        )
    for label, quality in evals:
        if quality.misses:
            more = f" ({quality.misses_left_off:,} left off)" if quality.misses_left_off else ""
            yield Text(f"Misses of {label}{more}", "heading")
            yield Points(
                [
                    Point(
                        lead=f"{miss.id}, {spaced(miss.mark)}.",
                        text=f"{miss.question} Expected: {miss.expected}. {miss.why}",
                        aside=miss.reply_end and f"The reply ended: {miss.reply_end}",
                    )
                    for miss in quality.misses
                ]
            )
