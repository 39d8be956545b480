"""A run's repeats; and runs of one set-up and workload, taken together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from inferlab.analysis.compare.facts import same_setup
from inferlab.analysis.levels import Sample, summarise
from inferlab.analysis.stats import interval, mean, tidy
from inferlab.core.comparison import METRICS, Place, Subject
from inferlab.core.nouns import one_of_each
from inferlab.core.results import Level

_COUNTS = ("requests", "failed", "output_tokens", "platform_429", "resent", "cancelled")
_WITH_INTERVALS = ("output_tok_s", "ttft_p50_ms", "tpot_p50_ms")


def repeats_of(sample: Sample, level: Level) -> dict[str, list[float]]:
    """Each metric in each whole repeat."""
    # From the level, because a service's price depends on how many copies ran.
    price = (level.usd_per_mtok or 0) * (level.output_tok_s or 0) * 3600 / 1e6
    whole = [
        (trial, records)
        for trial, records in zip(sample.trials, sample.by_trial, strict=True)
        if records and not trial.cut_short
    ]
    each = [summarise(Sample(sample.load, [repeat]), price or None) for repeat in whole]
    return _by_metric(each) | {"output_tok_s": sample.rates}


def pooled(subjects: Sequence[Subject]) -> list[Subject]:
    groups: list[list[Subject]] = []
    for subject in subjects:
        if group := next((each for each in groups if _same(each[0], subject)), None):
            group.append(subject)
        else:
            groups.append([subject])
    return [_together(group) if group[1:] else group[0] for group in groups]


def _same(first: Subject, second: Subject) -> bool:
    return (
        all(each.run.kind == "sweep" and each.result.state == "done" for each in (first, second))
        and first.run.workload == second.run.workload
        and first.prompts_sha256 == second.prompts_sha256
        and same_setup(first, second)
    )


def _together(group: Sequence[Subject]) -> Subject:
    """A run counts once: its own repeats say nothing of how one start differs from the next."""
    first = group[0]
    places: dict[Place, list[Level]] = {}
    for subject in group:
        for level in subject.result.levels:
            places.setdefault(Place.of(level), []).append(level)
    result = first.result.model_copy(
        update={
            "levels": [_mean_level(levels) for levels in places.values()],
            "findings": one_of_each(each for one in group for each in one.result.findings),
        }
    )
    repeats = {place: _by_metric(levels) for place, levels in places.items()}
    return replace(first, result=result, repeats=repeats, pooled=[each.id for each in group[1:]])


def _mean_level(levels: Sequence[Level]) -> Level:
    if len(levels) == 1:
        return levels[0]
    figures = _by_metric(levels)
    update: dict[str, Any] = {name: tidy(mean(values)) for name, values in figures.items()}
    update |= {f"{name}_ci": interval(figures[name]) for name in _WITH_INTERVALS}
    update |= {name: sum(getattr(level, name) for level in levels) for name in _COUNTS}
    update["doubts"] = list(dict.fromkeys(code for level in levels for code in level.doubts))
    return levels[0].model_copy(update=update | {"repeats": len(levels)})


def _by_metric(levels: Sequence[Level]) -> dict[str, list[float]]:
    return {
        name: [value for level in levels if (value := getattr(level, name)) is not None]
        for name in METRICS
    }
