"""Who is best, and whether the repeats can tell."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from inferlab.analysis.compare.matching import Row
from inferlab.analysis.stats import interval, ratio, t_95
from inferlab.core.comparison import METRICS, Place, Subject
from inferlab.core.results import Level

# Repeats share one start of the engine, so they agree more closely than two starts would.
LEAST_LEAD = 1.02
LEAST_LEAD_UNREPEATED = 1.10
MOST_FAILED = 0.01


@dataclass(frozen=True)
class Entry:
    """A run's figure at one level."""

    subject: Subject
    level: Level
    metric: str

    @property
    def value(self) -> float:
        return float(getattr(self.level, self.metric))

    @property
    def failed_share(self) -> float:
        return failed_share(self.level)

    @property
    def repeats(self) -> list[float]:
        return self.subject.repeats.get(Place.of(self.level), {}).get(self.metric, [])

    @property
    def ci(self) -> list[float] | None:
        return interval(self.repeats) or getattr(self.level, f"{self.metric}_ci", None)

    def error(self) -> tuple[float, int] | None:
        """The standard error, and its degrees of freedom."""
        if (count := len(self.repeats)) > 1:
            return statistics.stdev(self.repeats) / math.sqrt(count), count - 1
        if self.ci and (count := self.level.repeats or 0) > 1:  # a saved report keeps only this
            low, high = self.ci
            return ((high - low) / 2 if low else high - self.value) / t_95(count - 1), count - 1
        return None


@dataclass(frozen=True)
class Verdict:
    winner: Entry | None
    ratio: float | None
    basis: Literal["repeats", "margin", "failures"] = "repeats"


def failed_share(level: Level) -> float:
    return ratio(level.failed, level.requests) or 0.0


def entries(subjects: Iterable[Subject], row: Row, metric: str) -> list[Entry]:
    """Those that have the figure, best first."""
    return best_first(
        Entry(subject, level, metric)
        for subject in subjects
        if (level := row.levels.get(subject.label)) and getattr(level, metric) is not None
    )


def best_first(found: Iterable[Entry]) -> list[Entry]:
    return sorted(found, key=lambda e: e.value if METRICS[e.metric].lower_is_better else -e.value)


def judge(ranked: Sequence[Entry]) -> Verdict:
    if len(ranked) < 2:
        return Verdict(None, None)
    best, second = ranked[:2]
    lead = times_apart(best.value, second.value)
    # Failed requests are in no timing, so shedding load would look like speed.
    if best.failed_share > second.failed_share + MOST_FAILED:
        return Verdict(None, lead, "failures")
    repeated = best.error() and second.error()
    return Verdict(best if apart(best, second) else None, lead, "repeats" if repeated else "margin")


def times_apart(first: float, second: float) -> float | None:
    return ratio(max(first, second), min(first, second))


def apart(first: Entry, second: Entry) -> bool:
    """Welch's test at 95%. Without repeats on both sides, a wide lead must do as well."""
    errors = [error for error in (first.error(), second.error()) if error]
    least = LEAST_LEAD if len(errors) == 2 else LEAST_LEAD_UNREPEATED
    low, high = sorted([first.value, second.value])
    if high <= low * least:
        return False
    if not (variance := sum(error**2 for error, _ in errors)):
        return True
    freedom = variance**2 / sum(error**4 / each for error, each in errors)
    return high - low > _t_95_between(freedom) * math.sqrt(variance)


def _t_95_between(freedom: float) -> float:
    """Welch's degrees of freedom are not whole. log t is nearly straight in their inverse."""
    below = max(1, math.floor(freedom))
    share = (1 / below - 1 / freedom) * below * (below + 1)
    return float(t_95(below) ** (1 - share) * t_95(below + 1) ** share)
