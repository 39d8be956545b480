"""What differs between runs, and whom it favours."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from inferlab.analysis.compare.facts import NONE, bits, facts_of
from inferlab.analysis.compare.matching import Row
from inferlab.analysis.stats import ratio
from inferlab.core.comparison import Difference, Subject

TOKENS_APART = 1.05
FEW_TOKENS = 4
ROUND_TRIPS_APART_MS = 5.0
# Where no run recorded one of these, nothing says that the comparison is fair.
DECISIVE = ("precision", "slots", "drafter", "gpu")

Merit = Callable[[str], float | None]  # the higher, the faster


def _fewer_bits(precision: str) -> float | None:
    count = bits(precision)
    return count and -count


_EFFECTS: dict[str, tuple[Merit | None, str]] = {
    "model": (None, "Check that these names are the same model."),
    "precision": (_fewer_bits, "Fewer bits are faster for one user, and may answer worse."),
    "slots": (float, "Users beyond the slots wait in a queue."),
    "drafter": (lambda name: name != NONE, "Drafting speeds up few users, and may slow many."),
    "kv_dtype": (None, "A smaller type holds more requests, and may answer worse."),
    "cuda_graphs": (lambda state: state != "off", "Without them, a token can take twice as long."),
    "cpu": (None, "A CPU can change the winner on the same GPU."),
    "source": (None, "An imported run has another client's prompts and timing."),
    "thinking": (None, "Reasoning counts as output, and delays the answer."),
    "output_tokens": (float, "Longer replies spread the prompt's cost, which raises throughput."),
    "reuse_prompts": (lambda state: state == "on", "A cached prompt is not computed again."),
    "shared_prefix_tokens": (float, "A cached prefix is not computed again."),
    "client": (None, "TTFT includes the network."),
}


def differences(subjects: Sequence[Subject], rows: Sequence[Row]) -> list[Difference]:
    """Those that are certain come first."""
    found = [*_recorded(subjects), *_tokens(rows), *_round_trips(subjects)]
    return sorted(found, key=lambda difference: difference.kind == "unknown")


def unknown_to_all(subjects: Sequence[Subject]) -> list[str]:
    each = [facts_of(subject) for subject in subjects]
    return [name for name in DECISIVE if all(facts[name] is None for facts in each)]


def _recorded(subjects: Sequence[Subject]) -> Iterator[Difference]:
    by_name: dict[str, dict[str, str | None]] = {}
    for subject in subjects:
        for name, value in facts_of(subject).items():
            by_name.setdefault(name, {})[subject.label] = value
    for name, values in by_name.items():
        if len(distinct := set(values.values())) < 2:
            continue
        if len(distinct - {None}) < 2:
            yield Difference(name=name, kind="unknown", values=values)
            continue
        merit, note = _EFFECTS.get(name, (None, ""))
        merits = {label: merit(value) for label, value in values.items() if merit and value}
        yield Difference(name=name, values=values, favours=_highest(merits), note=note)


def _highest(merits: Mapping[str, float | None]) -> list[str]:
    known = {label: merit for label, merit in merits.items() if merit is not None}
    if len(set(known.values())) < 2:
        return []
    return [label for label, merit in known.items() if merit == max(known.values())]


def _tokens(rows: Sequence[Row]) -> Iterator[Difference]:
    """What was really sent and received, at the first level where it parts."""
    for name, sign, effect in (
        ("tokens_sent", -1, "Shorter prompts start sooner."),
        ("tokens_received", 1, "Longer replies raise throughput."),
    ):
        for row in rows:
            counts = {
                label: count
                for label, level in row.levels.items()
                if (
                    count := level.input_tokens
                    if name == "tokens_sent"
                    else ratio(level.output_tokens, level.requests - level.failed)
                )
            }
            least, most = min(counts.values(), default=0), max(counts.values(), default=0)
            if most > TOKENS_APART * least and most - least > FEW_TOKENS:
                yield Difference(
                    name=name,
                    values={label: f"{count:.0f}" for label, count in counts.items()},
                    favours=_highest({label: sign * round(n) for label, n in counts.items()}),
                    note=f"Mean per request at {row}. {effect}",
                )
                break


def _round_trips(subjects: Sequence[Subject]) -> Iterator[Difference]:
    trips = {
        subject.label: trip
        for subject in subjects
        if (trip := subject.result.method.round_trip_ms) is not None and not subject.is_eval
    }
    if trips and max(trips.values()) > 2 * min(trips.values()) + ROUND_TRIPS_APART_MS:
        yield Difference(
            name="round_trip_ms",
            values={label: f"{trip:.3g}" for label, trip in trips.items()},
            favours=_highest({label: -trip for label, trip in trips.items()}),
            note="It is part of every TTFT.",
        )
