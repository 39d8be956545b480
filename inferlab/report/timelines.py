"""Charts of where time went: a cold start, and a scale-out."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from inferlab.core.comparison import Subject
from inferlab.core.platform import InstanceTimes, ScaleOut
from inferlab.report.document import Stages
from inferlab.report.style import COLOURS, FAINT, HATCHES, INK, label
from inferlab.report.words import figure, spaced

BAR = 0.42
SLIVER = 0.02  # of its bar: a phase shorter than this is drawn with the others that are
REST = "the rest"


def cold_start(axes: Axes, subjects: Sequence[Subject], stages: Stages) -> None:
    bars: list[tuple[str, dict[str, float]]] = []
    for subject in {subject.run.deployment.id: subject for subject in subjects}.values():
        deployment, name = subject.run.deployment, label(subject.label)
        install: dict[str, float] = {}
        for stage in stages.get(deployment.id, ()):
            install[stage.name] = install.get(stage.name, 0) + stage.seconds
        own = deployment.startup.get("phases_s", {})
        bars += [(f"{name}: install", install), (f"{name}: engine's start", own)]
    bars = [(name, _without_slivers(phases)) for name, phases in bars if sum(phases.values())]
    order = list(dict.fromkeys(phase for _, phases in bars for phase in phases if phase != REST))
    for row, (name, phases) in enumerate(bars):
        at = 0.0
        for phase, seconds in phases.items():
            look = {"color": "#aab2bf"} if phase == REST else _fill(order.index(phase))
            axes.barh(row, seconds, BAR, at, label=label(spaced(phase)), **look)
            at += seconds
        _name_row(axes, row, f"{name}, {figure(at)} s")
    _as_rows(axes, len(bars), "Seconds")


def scale_out(axes: Axes, subjects: Sequence[Subject]) -> None:
    timelines = [(s.label, t) for s in subjects if (t := s.result.scale_out) and t.steps]
    row = 0
    for name, timeline in timelines:
        if len(timelines) > 1:
            _name_row(axes, row, f"{label(name)}: concurrent users")
        else:
            _name_row(axes, row, "Concurrent users")
        _load(axes, row, timeline)
        for instance in timeline.instances:
            row += 1
            _instance(axes, row, instance, timeline.steps[0].from_s, timeline.steps[-1].to_s)
        if any(phase.ttft_p95_ms for phase in timeline.phases):
            row += 1
            _waits(axes, row, timeline)
        row += 1
    _as_rows(axes, row, "Seconds since the load began")


def _without_slivers(phases: Mapping[str, float]) -> dict[str, float]:
    least = sum(phases.values()) * SLIVER
    kept = {name: seconds for name, seconds in phases.items() if seconds >= least}
    rest = kept.pop("other", 0) + sum(seconds for seconds in phases.values() if seconds < least)
    return kept | ({REST: rest} if rest else {})


def _load(axes: Axes, row: int, timeline: ScaleOut) -> None:
    for step in timeline.steps:
        axes.barh(row, step.to_s - step.from_s, BAR, step.from_s, color=FAINT, edgecolor="white")
        axes.text((step.from_s + step.to_s) / 2, row, str(step.users), ha="center", va="center")


def _instance(axes: Axes, row: int, instance: InstanceTimes, first_s: float, last_s: float) -> None:
    started, answered = max(instance.started_s, first_s), instance.first_answer_s
    serving_from = max(last_s if answered is None else answered, started)
    name = f"Instance {instance.number}"
    if instance.started_s < first_s:
        name, serving_from = f"{name}, started before the load", first_s
    elif instance.billed_before_serving_s is not None:
        name += f", billed {figure(instance.billed_before_serving_s)} s before serving"
    _name_row(axes, row, name)
    if serving_from > started:
        axes.barh(row, serving_from - started, BAR, started, label="no answer yet", **_fill(1))
    if last_s > serving_from:
        axes.barh(row, last_s - serving_from, BAR, serving_from, label="serving", **_fill(0))
    if instance.started_s < first_s:
        return
    for at, marker, event in (
        (instance.probe_passed_s, "D", "probe passed"),
        (instance.first_request_s, "^", "first request"),
    ):
        if at is not None:
            height = row + (BAR / 2 if marker == "^" else 0)
            axes.plot(at, height, marker, color="white", markeredgecolor=INK, label=event)


def _waits(axes: Axes, row: int, timeline: ScaleOut) -> None:
    known = [phase for phase in timeline.phases if phase.ttft_p95_ms is not None]
    for phase in known:
        shade = "#aab2bf" if phase.name == "during" else FAINT
        axes.barh(row, phase.to_s - phase.from_s, BAR, phase.from_s, color=shade, edgecolor="white")
    waits = ", ".join(f"{figure(phase.ttft_p95_ms or 0)} {phase.name}" for phase in known)
    _name_row(axes, row, f"p95 TTFT, ms: {waits}")


def _fill(nth: int) -> dict[str, Any]:
    colour, hatch = COLOURS[nth % len(COLOURS)], HATCHES[nth % len(HATCHES)]
    return {"color": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0.6}


def _name_row(axes: Axes, row: int, text: str) -> None:
    """Above its bar, where a long name has the whole width."""
    where = axes.get_yaxis_transform()
    axes.text(0.005, row - BAR * 0.6, text, transform=where, va="bottom", size=9)


def _as_rows(axes: Axes, rows: int, unit: str) -> None:
    axes.set(ylim=(rows - 0.5, -0.75), yticks=[], xlabel=unit)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
