"""A whole comparison: what differs, then who won, then what to run."""

import statistics
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from inferlab.analysis.compare.differences import differences, unknown_to_all
from inferlab.analysis.compare.facts import facts_of
from inferlab.analysis.compare.labels import labels
from inferlab.analysis.compare.matching import Row, match, shared, where
from inferlab.analysis.compare.quality import compare_quality
from inferlab.analysis.compare.ranking import LEAST_LEAD_UNREPEATED, entries, judge, times_apart
from inferlab.analysis.compare.recommendation import LatencyTargets, recommend
from inferlab.analysis.stats import mean, ratio, tidy
from inferlab.core.comparison import (
    METRICS,
    ComparedLevel,
    ComparedRun,
    Comparison,
    Difference,
    Figure,
    Group,
    Subject,
)
from inferlab.core.errors import unknown
from inferlab.core.nouns import Finding, one_of_each

MOST_NAMED = 6


def compare(
    subjects: Sequence[Subject],
    metric: str,
    baseline: Subject,
    group_by: str | None,
    targets: LatencyTargets,
) -> Comparison:
    timed = [subject for subject in subjects if subject.result.levels]
    every_row = match(timed)
    rows = shared(every_row) if len(timed) > 1 else every_row
    common = _common(timed, rows, metric)
    found = differences(subjects, rows)
    levels = [_level(timed, row, rows, metric, baseline) for row in rows]
    quality = compare_quality(subjects)
    said = [
        what_differs(found) if subjects[1:] else "One run alone has nothing to be compared with.",
        _who_won(timed, rows, levels, metric) if timed[1:] else "",
        quality.summary if quality else "",
    ]
    return Comparison(
        summary=" ".join(filter(None, said)),
        differences=found,
        metric=metric,
        lower_is_better=METRICS[metric].lower_is_better,
        baseline=baseline.id,
        runs=[_run(subject, baseline, rows, common, metric) for subject in subjects],
        levels=levels,
        crossover_users=_crossover(levels),
        groups=_groups(timed, common, metric, group_by) if group_by else [],
        quality=quality,
        recommendation=recommend(subjects, every_row, targets, found, quality) if rows else None,
        notes=list(_notes(subjects, levels, len(every_row) - len(rows))),
        findings=_findings(subjects),
    )


def what_differs(found: Sequence[Difference]) -> str:
    certain = [each.name for each in found if each.kind == "differs"]
    unsure = [each.name for each in found if each.kind == "unknown"]
    said = f"The runs differ in {_listed(certain)}" if certain else "No recorded fact differs"
    return f"{said}; not all record {_listed(unsure)}." if unsure else f"{said}."


def _listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _common(subjects: Sequence[Subject], rows: Sequence[Row], metric: str) -> list[Row]:
    """Means are fair only over levels that all have. A run with the figure nowhere is let off."""
    counted = [{e.subject.label for e in entries(subjects, row, metric)} for row in rows]
    everyone = set[str]().union(*counted)
    return [row for row, have in zip(rows, counted, strict=True) if have == everyone]


def _value(row: Row, subject: Subject, metric: str) -> float | None:
    return getattr(row.levels.get(subject.label), metric, None)


def _level(
    subjects: Sequence[Subject], row: Row, rows: Sequence[Row], metric: str, baseline: Subject
) -> ComparedLevel:
    ranked = entries(subjects, row, metric)
    verdict, intervals = judge(ranked), {entry.subject.label: entry.ci for entry in ranked}
    return ComparedLevel(
        users=row.users,
        rate=row.rate,
        input_tokens=row.length if len({each.length for each in rows}) > 1 else None,
        winner=verdict.winner.subject.id if verdict.winner else None,
        ratio=tidy(verdict.ratio),
        basis=verdict.basis,
        figures=[
            Figure(
                label=subject.label,
                value=_value(row, subject, metric),
                ci=intervals.get(subject.label),
                ratio=tidy(ratio(_value(row, subject, metric), _value(row, baseline, metric))),
                failed=row.levels[subject.label].failed,
            )
            for subject in subjects
            if subject.label in row.levels
        ],
    )


def _run(
    subject: Subject, baseline: Subject, rows: Sequence[Row], common: Sequence[Row], metric: str
) -> ComparedRun:
    ratios = [ratio(_value(row, subject, metric), _value(row, baseline, metric)) for row in rows]
    known = [each for each in ratios if each]
    return ComparedRun(
        run=subject.id,
        label=subject.label,
        kind=subject.run.kind,
        state=subject.result.state,
        pooled=subject.pooled,
        mean=tidy(mean(_value(row, subject, metric) for row in common)),
        mean_ratio=tidy(statistics.geometric_mean(known)) if known else None,
        doubts=[finding.code for finding in subject.result.findings],
    )


def _crossover(levels: Sequence[ComparedLevel]) -> int | None:
    decided = [level for level in levels if level.winner and level.users]
    for before, level in pairwise(decided):
        if before.winner != level.winner and before.input_tokens == level.input_tokens:
            return level.users
    return None


def _who_won(
    subjects: Sequence[Subject], rows: Sequence[Row], levels: Sequence[ComparedLevel], metric: str
) -> str:
    words = METRICS[metric].words
    if not rows:
        return (
            "They have no level in common, so none wins: measure the same users and input_tokens."
        )
    if all(len(entries(subjects, row, metric)) < 2 for row in rows):
        return f"No level has {metric} for two runs, so none wins."
    decided = [(level, row) for level, row in zip(levels, rows, strict=True) if level.winner]
    if not decided:
        return f"On {words}, no level has a clear winner."
    names = {subject.id: subject.label for subject in subjects}
    reigns = [list(each) for _, each in groupby(decided, key=lambda pair: pair[0].winner)]
    said = []
    for reign in reigns if len(reigns) <= 3 else (reigns[0], reigns[-1]):
        (_, first), (level, last) = reign[0], reign[-1]
        lead = f" by {level.ratio:.{1 if level.ratio >= 1.5 else 2}f}x" if level.ratio else ""
        since = f" from {where(first, rows)}," if first is not last else ""
        said.append(f"[{names[level.winner or '']}] leads{since}{lead} at {where(last, rows)}")
    open_levels = len(levels) - len(decided)
    rest = f"; {open_levels} of {len(levels)} levels have no clear winner" if open_levels else ""
    return f"On {words}, {'; '.join(said)}{rest}."


def _groups(
    subjects: Sequence[Subject], common: Sequence[Row], metric: str, group_by: str
) -> list[Group]:
    facts = [facts_of(each) | {"instance": each.run.instance.name} for each in subjects]
    names = dict.fromkeys(name for each in facts for name in each)
    if subjects and group_by not in names:
        raise unknown("group_by", group_by, names)
    members: dict[str, list[Subject]] = {}
    for subject, fact in zip(subjects, facts, strict=True):
        members.setdefault(fact.get(group_by) or "unknown", []).append(subject)
    return [_group(name, each, common, metric) for name, each in members.items()]


def _group(name: str, members: Sequence[Subject], common: Sequence[Row], metric: str) -> Group:
    """The best has the best mean, and wins at least one level outright."""
    columns = dict(zip(labels(members), members, strict=True))
    means = {c: mean(_value(row, each, metric) for row in common) for c, each in columns.items()}
    ranked = sorted(
        ((value, column) for column, value in means.items() if value is not None),
        reverse=not METRICS[metric].lower_is_better,
    )
    winners = [judge(entries(members, row, metric)).winner for row in common]
    clear = ranked[1:] and any(each and each.subject is columns[ranked[0][1]] for each in winners)
    return Group(
        name=name,
        means={column: tidy(value) for column, value in means.items()},
        best=ranked[0][1] if clear else None,
        ratio=tidy(times_apart(ranked[0][0], ranked[1][0])) if ranked[1:] else None,
    )


def _notes(
    subjects: Sequence[Subject], levels: Sequence[ComparedLevel], unmatched: int
) -> Iterator[str]:
    for subject in subjects:
        if (state := subject.result.state) != "done":
            how = "is still running" if state == "running" else f"did not finish ({state})"
            yield f"[{subject.label}] {how}: only what it has measured is compared."
    if any(subject.run.kind == "imported" for subject in subjects):
        yield "Imported runs were not measured here, and none of inferlab's checks ran on them."
    if subjects[1:] and (names := unknown_to_all(subjects)):
        yield f"No run records {_listed(names)}, so the runs may differ there too."
    if unmatched:
        yield f"Levels that only one run measured are left out: {unmatched}."
    bases = {level.basis for level in levels}
    if "margin" in bases:
        yield (
            "Where basis is margin, a run has no repeats to test, so a winner needs a lead of "
            f"{LEAST_LEAD_UNREPEATED - 1:.0%}. Measure with repeats of 3 or more."
        )
    if "failures" in bases:
        yield "Where basis is failures, the best figure came with more failed requests: no winner."


def _findings(subjects: Sequence[Subject]) -> list[Finding]:
    """One of each code, in the words of the first run that has it."""
    return one_of_each(
        finding.model_copy(update={"evidence": {"at": subject.label}})
        for subject in subjects
        for finding in subject.result.findings
    )
