"""Which levels of different runs are the same level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from inferlab.core.comparison import Subject, load_words
from inferlab.core.results import Level

# Another program counts prompts without the chat template, so its lengths only come near ours.
NEAR_SHARE = 0.1
NEAR_TOKENS = 32


@dataclass
class Row:
    """One load and input length, with each run that measured it."""

    users: int | None
    rate: float | None
    length: int | None  # None for the user's own prompts, which have many
    at_once: int | None = None  # the requests of an import that has neither users nor a rate
    levels: dict[str, Level] = field(default_factory=dict)  # by label

    def __str__(self) -> str:
        at_once = f"{self.at_once} requests at once"
        return at_once if self.at_once else load_words(self.users, self.rate)

    def value(self, subject: Subject, metric: str) -> float | None:
        return getattr(self.levels.get(subject.label), metric, None)


def match(subjects: Sequence[Subject]) -> list[Row]:
    """Ascending, by length and then by load."""
    lengths: list[int] = []
    rows: dict[tuple[int | None, float | None, int | None, int | None], Row] = {}
    for subject in sorted(subjects, key=_is_foreign):
        for level in subject.result.levels:
            length = _length(subject, level, lengths)
            if length and length not in lengths:
                lengths.append(length)
            unpaced = _is_foreign(subject) and not (level.users or level.rate)
            key = (level.users, level.rate, length, level.requests if unpaced else None)
            rows.setdefault(key, Row(*key)).levels.setdefault(subject.label, level)
    return sorted(
        rows.values(), key=lambda r: (r.length or 0, r.at_once or 0, r.rate or 0, r.users or 0)
    )


def shared(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if len(row.levels) > 1]


def common_to_all(rows: Sequence[Row], metric: str) -> list[Row]:
    """Means are fair only over levels that all have. A run with the figure nowhere is let off."""
    counted = [
        {label for label, level in row.levels.items() if getattr(level, metric) is not None}
        for row in rows
    ]
    everyone = set[str]().union(*counted)
    return [row for row, have in zip(rows, counted, strict=True) if have and have == everyone]


def where(row: Row, rows: Sequence[Row]) -> str:
    several = len({each.length for each in rows}) > 1
    return f"{row} and {row.length} input tokens" if several and row.length else str(row)


def _is_foreign(subject: Subject) -> bool:
    """Our own JSON is imported too, and has our whole workload."""
    return "prompts_file" not in subject.run.workload


def _length(subject: Subject, level: Level, lengths: Sequence[int]) -> int | None:
    if not _is_foreign(subject):
        return level.input_tokens_asked
    if not (length := level.input_tokens_asked or level.input_tokens):
        return None
    nearest = min(lengths, key=lambda each: abs(each - length), default=0)
    near = nearest and math.isclose(nearest, length, rel_tol=NEAR_SHARE, abs_tol=NEAR_TOKENS)
    return nearest if near else round(length)
