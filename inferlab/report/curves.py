"""Charts of a figure against load: a line for each run, with its 95% intervals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from inferlab.core.comparison import Subject
from inferlab.core.results import Level
from inferlab.report.style import COLOURS, DASHES, MARKERS, MUTED, label

MOST_TICKS = 9
MOST_NUMBERED_LINES = 3

Interval = Sequence[float] | None
Reading = Callable[[Level], tuple[float | None, Interval]]


@dataclass(frozen=True)
class Line:
    name: str
    levels: list[Level]
    look: dict[str, Any]


def throughput(axes: Axes, subjects: Sequence[Subject]) -> None:
    _against_load(axes, subjects, _throughput)
    axes.set(ylabel="Output tokens per second, all users", ylim=(0, None))


def ttft(axes: Axes, subjects: Sequence[Subject]) -> None:
    _against_load(axes, subjects, lambda level: (level.ttft_p50_ms, level.ttft_p50_ms_ci))
    axes.set_ylabel("Median TTFT, ms (log scale)")
    _logarithmic(axes)


def cost(axes: Axes, subjects: Sequence[Subject]) -> None:
    _against_load(axes, subjects, lambda x: _inverse(x.usd_per_mtok, *_throughput(x)))
    axes.set_ylabel("US$ per million output tokens (log scale)")
    _logarithmic(axes)


def user_speed(axes: Axes, subjects: Sequence[Subject]) -> None:
    lines = list(_lines(subjects))
    for line in lines:
        levels = [level for level in line.levels if level.output_tok_s and level.user_tok_s]
        _draw(axes, line, [_throughput(x) for x in levels], [_user_speed(x) for x in levels])
    axes.set(xlabel="Output tokens per second, all users", ylabel="Tokens per second, one user")
    axes.margins(0.1)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.set_ylim(top=axes.get_ylim()[1] * 1.08)
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    if len(lines) <= MOST_NUMBERED_LINES:
        _number_points(axes, [level for line in lines for level in line.levels])


def _throughput(level: Level) -> tuple[float | None, Interval]:
    return level.output_tok_s, level.output_tok_s_ci


def _user_speed(level: Level) -> tuple[float | None, Interval]:
    return _inverse(level.user_tok_s, level.tpot_p50_ms, level.tpot_p50_ms_ci)


def _inverse(
    value: float | None, of: float | None, interval: Interval
) -> tuple[float | None, Interval]:
    """`value` varies as one over `of`, whose interval is known. One that reaches 0 has no end."""
    if not (value and of and interval):
        return value, None
    return value, [value * of / end if end > 0 else math.inf for end in reversed(interval)]


def _lines(subjects: Sequence[Subject]) -> Iterator[Line]:
    for place, subject in enumerate(subjects):
        by_length: dict[int | None, list[Level]] = {}
        for level in subject.result.levels:
            by_length.setdefault(level.input_tokens_asked, []).append(level)
        for nth, (length, levels) in enumerate(by_length.items()):
            look = {
                "color": COLOURS[place % len(COLOURS)],
                "marker": MARKERS[place % len(MARKERS)],
                "linestyle": DASHES[nth % len(DASHES)],
            }
            suffix = f", {length:,} tokens in" if length and len(by_length) > 1 else ""
            yield Line(label(subject.label) + suffix, levels, look)


def _against_load(axes: Axes, subjects: Sequence[Subject], read: Reading) -> None:
    """Users and rates cannot share an axis. Where there are both, users are drawn."""
    known = [x for subject in subjects for x in subject.result.levels if read(x)[0]]
    unit: Literal["users", "rate"] = "users" if any(x.users for x in known) else "rate"
    loads = sorted({load for level in known if (load := getattr(level, unit))})
    for line in _lines(subjects):
        levels = [level for level in line.levels if getattr(level, unit)]
        _draw(axes, line, [(getattr(x, unit), None) for x in levels], [read(x) for x in levels])
    axes.set_xscale("log", base=2)
    axes.set_xlabel("Concurrent users" if unit == "users" else "Requests per second")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(_tick))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    axes.set_xticks(_apart(loads))


def _apart(loads: list[float]) -> list[float]:
    """Those with room for a label. A capacity search ends with several that nearly coincide."""
    kept = loads[:1]
    for load in loads[1:]:
        if load / kept[-1] >= (loads[-1] / loads[0]) ** (1 / MOST_TICKS):
            kept.append(load)
    return kept


def _draw(
    axes: Axes,
    line: Line,
    xs: Sequence[tuple[float | None, Interval]],
    ys: Sequence[tuple[float | None, Interval]],
) -> None:
    if not any(y for y, _ in ys):
        return
    # An unknown figure breaks the line: it is not a zero.
    points = [[value or math.nan for value, _ in axis] for axis in (xs, ys)]
    axes.plot(*points, label=line.name, **line.look)
    axes.errorbar(
        *points, xerr=_bars(xs), yerr=_bars(ys), fmt="none", ecolor=line.look["color"], capsize=2.5
    )


def _bars(readings: Sequence[tuple[float | None, Interval]]) -> list[list[float]] | None:
    if not any(interval for _, interval in readings):
        return None
    below, above = [], []
    for value, interval in readings:
        middle = value or math.nan
        low, high = interval or (math.nan, math.nan)
        below.append(max(middle - low, 0))
        above.append(max(min(high, middle * 100) - middle, 0))
    return [below, above]


def _logarithmic(axes: Axes) -> None:
    """Framed by the figures, since an interval of few repeats can reach down to zero."""
    drawn = axes.get_legend_handles_labels()[0]
    values = [y for line in axes.lines if line in drawn for _, y in line.get_xydata() if y > 0]  # type: ignore[union-attr,misc]
    low, high = min(values, default=1) / 1.6, max(values, default=1) * 1.6
    axes.set_ylim(low, high)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(_tick))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _number_points(axes: Axes, levels: Sequence[Level]) -> None:
    """Writes the users beside each point that has room."""
    width, height = axes.get_xlim()[1], axes.get_ylim()[1]
    taken: list[tuple[float, float]] = []
    for level in levels:
        x, y = level.output_tok_s, level.user_tok_s
        if not (x and y and level.users):
            continue
        if all(abs(x - at) > width * 0.06 or abs(y - up) > height * 0.06 for at, up in taken):
            taken.append((x, y))
            axes.annotate(
                str(level.users), (x, y), (5, 5), textcoords="offset points", size=8, color=MUTED
            )


def _tick(value: float, _: int | None) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:g}"
