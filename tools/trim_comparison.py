"""Shortens a comparison, from what matters least to what matters most."""

from collections.abc import Callable, Iterator
from typing import Any

from inferlab.core.comparison import Comparison

LONGEST_VALUE = 80


def trim_comparison(result: Comparison, fits: Callable[[Comparison], bool]) -> None:
    result.left_off = {}
    for kind in _cuts(result):
        result.left_off[kind] = result.left_off.get(kind, 0) + 1
        if fits(result):
            return


def _cuts(result: Comparison) -> Iterator[str]:
    """Each step leaves one thing off, and names its kind."""
    figures = [figure for level in result.levels for figure in level.figures]
    for difference in result.differences:
        for label, value in difference.values.items():
            if value and len(value) > LONGEST_VALUE:
                difference.values[label] = f"{value[:LONGEST_VALUE]}…"
                yield "ends_of_values"
    yield from _pop("findings", result.findings)  # each run's doubts still has their codes
    yield from _clear("intervals", figures, "ci", None)
    yield from _clear("ratios", figures, "ratio", None)
    if result.quality:
        yield from _pop("pairs", result.quality.pairs, keep=3)
    yield from _clear("difference_values", result.differences[5:], "values", {})
    yield from _clear("difference_notes", result.differences, "note", "")
    if advice := result.recommendation:
        yield from _pop("would_change", advice.would_change, keep=2)
    yield from _clear("difference_values", result.differences, "values", {})
    yield from _clear("figures_of_levels", result.levels[:-1], "figures", [])
    yield from _clear("favours", result.differences, "favours", [])
    yield from _clear("figures_of_levels", result.levels, "figures", [])
    yield from _pop("levels", result.levels, keep=6)
    yield from _pop("groups", result.groups)
    yield from _pop("notes", result.notes, keep=3)
    if advice:
        yield from _pop("warnings", advice.warnings, keep=2)
        choices = [value for _, value in advice if hasattr(value, "tied_with")]
        yield from _clear("ties", choices, "tied_with", [])
    if result.quality:
        yield from _pop("scores", result.quality.scores)
    yield from _pop("runs", result.runs)


def _pop(kind: str, items: list[Any], keep: int = 0) -> Iterator[str]:
    while len(items) > keep:
        items.pop()
        yield kind


def _clear(kind: str, items: list[Any], field: str, empty: object) -> Iterator[str]:
    for item in reversed(items):
        if getattr(item, field) != empty:
            setattr(item, field, empty)
            yield kind
