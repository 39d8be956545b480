"""Draws charts as PNG or SVG. Importing this loads matplotlib, so it is imported on first use."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inferlab.core.comparison import Subject
from inferlab.core.reports import CURVES, ChartName
from inferlab.report import curves, timelines
from inferlab.report.document import Stages
from inferlab.report.style import SETTINGS, label

WIDTH_IN, HEIGHT_IN = 4.7, 3.4  # small, so that the text can still be read on a phone
ROW_IN, LEGEND_ROW_IN, LETTER_IN = 0.52, 0.2, 0.075
DPI = 150
TITLES: dict[ChartName, str] = {
    "throughput": "Throughput",
    "ttft": "Time to first token",
    "cost": "Cost per million tokens",
    "user_speed": "One user's speed against throughput",
    "cold_start": "Cold start",
    "scale_out": "Scaling out",
}
_ONE_AT_A_TIME = threading.Lock()  # matplotlib's settings are global, and tools run in threads


class Picture(NamedTuple):
    content: bytes
    charts: list[ChartName]
    absent: list[str]  # the labels of the runs that are in none of them


def draw(
    names: Sequence[ChartName],
    subjects: Sequence[Subject],
    stages: Stages,
    kind: Literal["png", "svg"],
) -> Picture | None:
    """Those of the charts that have something to show, side by side. None if none has."""
    with _settings():
        names = [name for name in names if _has_data(name, subjects, stages)]
        if not names:
            return None
        figure = _figure(names, subjects, stages)
        file = io.BytesIO()
        unstamped = {"Software": None} if kind == "png" else {"Date": None, "Creator": None}
        figure.savefig(file, format=kind, dpi=DPI, metadata=unstamped, bbox_inches="tight")
    drawn = [text.get_text() for legend in figure.legends for text in legend.get_texts()]
    absent = [s.label for s in subjects if not any(x.startswith(label(s.label)) for x in drawn)]
    return Picture(file.getvalue(), names, absent if names[0] in CURVES else [])


@contextmanager
def _settings() -> Iterator[None]:
    with _ONE_AT_A_TIME, matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # drawn as a box
        yield


def _painter(name: ChartName, stages: Stages) -> Callable[[Axes, Sequence[Subject]], None]:
    painters: dict[ChartName, Callable[[Axes, Sequence[Subject]], None]] = {
        "throughput": curves.throughput,
        "ttft": curves.ttft,
        "cost": curves.cost,
        "user_speed": curves.user_speed,
        "cold_start": partial(timelines.cold_start, stages=stages),
        "scale_out": timelines.scale_out,
    }
    return painters[name]


def _has_data(name: ChartName, subjects: Sequence[Subject], stages: Stages) -> bool:
    trial = Figure().add_subplot()
    _painter(name, stages)(trial, subjects)
    return trial.has_data()


def _figure(names: Sequence[ChartName], subjects: Sequence[Subject], stages: Stages) -> Figure:
    columns = 2 if len(names) in (2, 4) else len(names)
    rows = len(names) // columns
    figure = Figure(layout="constrained")
    legend = {}
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place, title=TITLES[name])
        _painter(name, stages)(axes, subjects)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    bottom, top = axes.get_ylim()
    height = rows * HEIGHT_IN if names[0] in CURVES else 0.9 + ROW_IN * (bottom - top)
    width = columns * WIDTH_IN
    if legend:
        across = max(1, int(width / (0.65 + LETTER_IN * max(map(len, legend)))))
        figure.legend(legend.values(), list(legend), loc="outside lower center", ncols=across)
        height += LEGEND_ROW_IN * math.ceil(len(legend) / across)
    figure.set_size_inches(width, height)
    return figure
