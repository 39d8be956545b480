"""Short names for runs, made from what sets each apart."""

from collections import Counter
from collections.abc import Sequence

from inferlab.analysis.compare.facts import facts_of
from inferlab.core.comparison import Subject

LONGEST_PART = 28
_BARE = {"engine", "model", "precision", "host", "gpu", "version", "instance", "suite", "source"}
_UNREADABLE = {"revision", "build", "prompts_sha256", "questions_sha256", "system_prompt"}


def labels(subjects: Sequence[Subject]) -> list[str]:
    """The engine, then one fact after another for as long as it is needed."""
    facts = [facts_of(each) | {"instance": each.run.instance.name} for each in subjects]
    parts = [[_part("engine", each["engine"] or "unknown")] for each in facts]
    for subject, fact, label in zip(subjects, facts, parts, strict=True):
        if subject.run.kind == "imported":
            label.append("imported")
        if subject.is_eval and not all(each.is_eval for each in subjects):
            label.append(_part("suite", fact["suite"] or "eval"))
    for name in dict.fromkeys(name for each in facts for name in each if name not in _UNREADABLE):
        for alike in _alike(parts):
            if len({facts[place].get(name) for place in alike} - {None}) > 1:
                for place in alike:
                    if value := facts[place].get(name):
                        parts[place].append(_part(name, value))
    names = [", ".join(label) for label in parts]
    counts, seen = Counter(names), Counter[str]()
    for place, name in enumerate(names):
        if counts[name] > 1:
            seen[name] += 1
            names[place] = f"{name} #{seen[name]}"
    return names


def _alike(parts: Sequence[list[str]]) -> list[list[int]]:
    places: dict[tuple[str, ...], list[int]] = {}
    for place, label in enumerate(parts):
        places.setdefault(tuple(label), []).append(place)
    return list(places.values())


def _part(name: str, value: str) -> str:
    if name == "slots":
        return "1 slot" if value == "1" else f"{value} slots"
    if name == "model":
        value = value.rpartition("/")[2]
    value = " ".join(value.split())
    if len(value) > LONGEST_PART:  # names part at their ends as often as at their starts
        value = f"{value[: LONGEST_PART // 2]}…{value[1 - LONGEST_PART // 2 :]}"
    return value if name in _BARE else f"{name} {value}"
