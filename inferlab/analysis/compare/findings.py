"""The findings of several runs, as one of each code."""

from collections.abc import Iterable

from inferlab.core.nouns import Finding
from inferlab.core.phrases import named

MOST_RETOLD = 2


def merged(labelled: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """In the first run's words, with what the others say differently. Importers stay apart."""
    groups: dict[tuple[str, object], dict[str, Finding]] = {}
    for label, finding in labelled:
        key = (finding.code, finding.evidence.get("program"))
        groups.setdefault(key, {}).setdefault(label, finding)
    return [_as_one(group) for group in groups.values()]


def _as_one(by_label: dict[str, Finding]) -> Finding:
    (label, first), *others = by_label.items()
    differing = [name for name, each in others if _opening(each) != _opening(first)][:MOST_RETOLD]
    said = [first.summary, *(f"[{name}]: {_opening(by_label[name])}." for name in differing)]
    if rest := [name for name, _ in others if name not in differing]:
        said.append(f"Also in {named(rest, MOST_RETOLD + 1)}.")
    return first.model_copy(update={"summary": " ".join(said), "evidence": {"at": label}})


def _opening(finding: Finding) -> str:
    return finding.summary.partition(". ")[0].rstrip(".")
