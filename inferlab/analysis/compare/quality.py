"""Evals against each other, question by question."""

import math
from collections.abc import Sequence
from itertools import combinations

from inferlab.analysis.compare.facts import facts_of
from inferlab.analysis.stats import tidy
from inferlab.core.comparison import PairedScores, QualityComparison, Score, Subject

SIGNIFICANT = 0.05


def compare_quality(subjects: Sequence[Subject]) -> QualityComparison | None:
    scores = [
        Score(label=each.label, questions=q.questions, correct=q.correct, score=q.score)
        for each in subjects
        if (q := each.result.quality)
    ]
    if not scores:
        return None
    marked = [subject for subject in subjects if subject.marks]
    pairs = [pair for both in combinations(marked, 2) if (pair := _paired(*both))]
    pairs.sort(key=lambda pair: pair.p_value)
    return QualityComparison(scores=scores, pairs=pairs, summary=_summary(scores, pairs))


def mcnemar(only_first: int, only_second: int) -> float:
    """The chance of so uneven a split of the disagreements, if neither is better."""
    count = only_first + only_second
    tail = sum(math.comb(count, each) for each in range(min(only_first, only_second) + 1))
    return min(1.0, 2 * tail / (1 << count))


def describe(pair: PairedScores) -> str:
    worse = pair.second if pair.better == pair.first else pair.first
    lost, won = sorted([pair.only_first_correct, pair.only_second_correct])
    return (
        f"[{worse}] answers worse than [{pair.better}]: {won - lost} fewer of {pair.questions} "
        f"correct (p = {pair.p_value:.2g})."
    )


def _paired(first: Subject, second: Subject) -> PairedScores | None:
    # Ids are often line numbers, which mean the same only in the same file.
    one, other = facts_of(first), facts_of(second)
    name = "questions_sha256" if one["questions_sha256"] and other["questions_sha256"] else "suite"
    if one[name] != other[name]:
        return None
    both = [(mark, second.marks[id]) for id, mark in first.marks.items() if id in second.marks]
    right = [(a == "correct", b == "correct") for a, b in both if "errored" not in (a, b)]
    if not right:
        return None
    only_first, only_second = right.count((True, False)), right.count((False, True))
    chance = mcnemar(only_first, only_second)
    ahead = first if only_first > only_second else second
    return PairedScores(
        first=first.label,
        second=second.label,
        questions=len(right),
        only_first_correct=only_first,
        only_second_correct=only_second,
        p_value=tidy(chance) or 0.0,
        better=ahead.label if chance < SIGNIFICANT else None,
        left_out=len(both) - len(right),
    )


def _summary(scores: Sequence[Score], pairs: Sequence[PairedScores]) -> str:
    if len(scores) == 1:
        return f"[{scores[0].label}] got {scores[0].correct} of {scores[0].questions} correct."
    if not pairs:
        return "The evals have no answered question in common, so they cannot be compared."
    if pairs[0].better:
        return describe(pairs[0])
    fewest = min(pair.questions for pair in pairs)
    return f"{fewest} shared questions do not show that any answers better."
