"""One page that needs nothing else: no script, no font, and its charts inline."""

import base64
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inferlab.core.reports import ChartName
from inferlab.report import charts
from inferlab.report.document import Material
from inferlab.report.outline import outline
from inferlab.report.templating import fill

CAPTIONS: dict[ChartName, str] = {
    "throughput": "Higher is better. Where a line goes flat, more load only adds waiting.",
    "ttft": "Lower is better. It includes time spent in a queue.",
    "cost": "Lower is better. The hourly price over the tokens made in an hour.",
    "user_speed": "Up and right is better. A number beside a point counts its users.",
    "cold_start": "Time before the first reply. An engine's own start is part of its install.",
    "scale_out": "An instance bills from its start, whether or not it can answer.",
}


class Image(NamedTuple):
    title: str
    caption: str
    base64: str


def render(material: Material) -> str:
    def images(names: Sequence[ChartName]) -> Iterator[Image]:
        for name in names:
            if picture := charts.draw([name], material.subjects, material.stages, "svg"):
                encoded = base64.b64encode(picture.content).decode()
                yield Image(charts.TITLES[name], CAPTIONS[name], encoded)

    return fill("report.html", document=outline(material), images=images)
