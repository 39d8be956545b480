"""Which levels of different runs are the same level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from inferlab.agent.jobs import Load
from inferlab.core.comparison import Subject
from inferlab.core.results import Level

# Another tool counts its prompts without the chat template, so its lengths come near ours only.
NEAR_SHARE = 0.1
NEAR_TOKENS = 32


@dataclass
class Row:
    """One load and input length, with each run that measured it."""

    users: int | None
    rate: float | None
    length: int | None  # None for the user's own prompts, which have many
    levels: dict[str, Level] = field(default_factory=dict)  # by label

    def __str__(self) -> str:
        load = str(Load(self.users, self.rate))
        return load if self.users or self.rate else "no fixed load"


def match(subjects: Sequence[Subject]) -> list[Row]:
    """Ascending, by length and then by load."""
    lengths: list[int] = []
    rows: dict[tuple[int | None, float | None, int | None], Row] = {}
    for subject in sorted(subjects, key=lambda each: each.run.kind == "imported"):
        for level in subject.result.levels:
            length = _length(subject, level, lengths)
            if length and length not in lengths:
                lengths.append(length)
            key = (level.users, level.rate, length)
            rows.setdefault(key, Row(*key)).levels.setdefault(subject.label, level)
    return sorted(rows.values(), key=lambda row: (row.length or 0, row.rate or 0, row.users or 0))


def shared(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if len(row.levels) > 1]


def where(row: Row, rows: Sequence[Row]) -> str:
    several = len({each.length for each in rows}) > 1
    return f"{row} and {row.length} input tokens" if several and row.length else str(row)


def _length(subject: Subject, level: Level, lengths: Sequence[int]) -> int | None:
    workload = subject.run.workload
    if workload.get("prompts_file") or workload.get("trace_file"):
        return None
    if level.input_tokens_asked and subject.run.kind != "imported":
        return level.input_tokens_asked
    if not (length := level.input_tokens_asked or level.input_tokens):
        return lengths[0] if len(lengths) == 1 else None
    nearest = min(lengths, key=lambda each: abs(each - length), default=0)
    near = nearest and math.isclose(nearest, length, rel_tol=NEAR_SHARE, abs_tol=NEAR_TOKENS)
    return nearest if near else round(length)
