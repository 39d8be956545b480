"""Loading runs, and comparing them."""

from collections.abc import Sequence

from inferlab.core.comparison import DEFAULT_METRIC, Comparison, Subject
from inferlab.lab import runs
from inferlab.lab.lab import Lab
from inferlab.lab.waiting import Wait


def load(lab: Lab, run_ids: Sequence[str], pool: bool = False) -> list[Subject]:
    return [Subject(each, lab.runs.get(each), runs.get(lab, Wait(0), each)) for each in run_ids]


def compare(
    subjects: Sequence[Subject],
    metric: str = DEFAULT_METRIC,
    baseline: str | None = None,
    group_by: str | None = None,
    max_ttft_ms: float | None = None,
    max_tpot_ms: float | None = None,
) -> Comparison:
    raise NotImplementedError
