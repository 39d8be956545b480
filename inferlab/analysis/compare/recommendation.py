"""What to run, from the measurements alone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from inferlab.agent.jobs import Load
from inferlab.analysis.compare.facts import same_setup
from inferlab.analysis.compare.matching import Row
from inferlab.analysis.compare.quality import describe
from inferlab.analysis.compare.ranking import MOST_FAILED, Entry, apart, best_first, failed_share
from inferlab.analysis.stats import tidy
from inferlab.core.comparison import (
    Choice,
    Difference,
    Place,
    QualityComparison,
    Recommendation,
    Subject,
)
from inferlab.core.results import Level

Point = tuple[Subject, Level]

_TO_EVEN_OUT = {
    "slots": "Giving each the same slots could change the order under load.",
    "precision": "The same precision for each could change the order for one user.",
    "drafter": "Drafting in all or in none could change the order for one user.",
    "cuda_graphs": "CUDA graphs in each could change the order.",
}


@dataclass(frozen=True)
class LatencyTargets:
    """At the 95th percentile."""

    ttft_ms: float | None = None
    tpot_ms: float | None = None

    def __bool__(self) -> bool:
        return bool(self.ttft_ms or self.tpot_ms)

    def met_by(self, level: Level) -> bool:
        """What was not measured meets no target."""
        pairs = ((level.ttft_p95_ms, self.ttft_ms), (level.tpot_p95_ms, self.tpot_ms))
        return all(most is None or (got is not None and got <= most) for got, most in pairs)


def recommend(
    subjects: Sequence[Subject],
    rows: Sequence[Row],
    targets: LatencyTargets,
    differences: Sequence[Difference],
    quality: QualityComparison | None,
) -> Recommendation | None:
    if not rows:
        return None
    # Short prompts would win every prize, so one length decides: the one that most runs have.
    lengths = Counter(length for length, _ in _lengths_by_run(rows))
    length = lengths.most_common(1)[0][0]
    by_label = {subject.label: subject for subject in subjects}
    measured = [
        (by_label[label], level)
        for row in rows
        if row.length == length
        for label, level in row.levels.items()
    ]
    sound = [p for p in measured if p[1].output_tok_s and failed_share(p[1]) <= MOST_FAILED]
    within = [point for point in sound if targets.met_by(point[1])]
    advice = Recommendation(
        summary="",
        one_user=_best([point for point in sound if point[1].users == 1], "output_tok_s"),
        most_throughput=_best(within, "output_tok_s"),
        cheapest_per_token=_best(within, "usd_per_mtok"),
        cheapest_per_token_on_demand=_best(_repriced(within, spot=False), "usd_per_mtok"),
        cheapest_per_token_spot=_best(_repriced(within, spot=True), "usd_per_mtok"),
        cheapest_per_hour=_cheapest_per_hour(within),
    )
    advice.summary = _summary(advice, targets, bool(sound))
    advice.would_change = [*_would_change(advice, measured, targets, differences)]
    if len(lengths) > 1:
        prompts = f"prompts of {length} tokens" if length else "your own prompts"
        advice.would_change.append(f"This holds for {prompts}. Other lengths may differ.")
    advice.warnings = list(dict.fromkeys(_warnings(advice, by_label, measured, quality)))
    return advice


def _lengths_by_run(rows: Sequence[Row]) -> list[tuple[int | None, str]]:
    return list(dict.fromkeys((row.length, label) for row in rows for label in row.levels))


def _best(points: Sequence[Point], metric: str) -> Choice | None:
    ranked = best_first(Entry(*p, metric) for p in points if getattr(p[1], metric) is not None)
    if not ranked:
        return None
    # Past saturation more users add only waiting, so each run's is its lightest load that ties.
    tops: dict[str, Entry] = {}
    for entry in ranked:
        tops.setdefault(entry.subject.label, entry)
    best, *others = tops.values()
    as_good = [e for e in ranked if e.subject is best.subject and _within_2_percent(e, best)]
    lightest = min(as_good, key=lambda entry: entry.level.users or entry.level.rate or 0)
    tied = [other.subject.label for other in others if not apart(best, other)]
    return _choice(best.subject, lightest.level, tied)


def _within_2_percent(entry: Entry, best: Entry) -> bool:
    return abs(entry.value - best.value) <= 0.02 * best.value


def _choice(subject: Subject, level: Level, tied: list[str]) -> Choice:
    return Choice(
        run=subject.id,
        label=subject.label,
        users=level.users,
        rate=level.rate,
        output_tok_s=level.output_tok_s,
        user_tok_s=level.user_tok_s,
        ttft_p95_ms=level.ttft_p95_ms,
        usd_per_hour=subject.run.instance.usd_per_hour,
        usd_per_mtok=level.usd_per_mtok,
        tied_with=tied,
    )


def _cheapest_per_hour(points: Sequence[Point]) -> Choice | None:
    """Of runs at the same price, the one that gives most for it."""
    prices = [price for s, _ in points if (price := s.run.instance.usd_per_hour) is not None]
    lowest = [p for p in points if prices and p[0].run.instance.usd_per_hour == min(prices)]
    return _best(lowest, "output_tok_s")


def _repriced(points: Sequence[Point], spot: bool) -> list[Point]:
    """As if each had been rented in one market. Nothing, where no run had the choice."""
    if not any(_quoted(subject, spot=True) for subject, _ in points):
        return []
    repriced: dict[str, tuple[Subject, float]] = {}
    for subject, _ in points:
        paid = subject.run.instance.usd_per_hour
        price = paid if subject.run.instance.spot == spot else _quoted(subject, spot)
        if paid and price and subject.label not in repriced:
            repriced[subject.label] = (_at_price(subject, price, price / paid), price / paid)
    found = []
    for subject, level in points:
        if subject.label in repriced and level.usd_per_mtok:
            other, scale = repriced[subject.label]
            cost = tidy(level.usd_per_mtok, scale)
            found.append((other, level.model_copy(update={"usd_per_mtok": cost})))
    return found


def _quoted(subject: Subject, spot: bool) -> float | None:
    rental = subject.run.instance.rental
    name = "spot_usd_per_hour" if spot else "on_demand_usd_per_hour"
    return rental.terms.get(name) if rental else None


def _at_price(subject: Subject, price: float, scale: float) -> Subject:
    instance = subject.run.instance.model_copy(update={"usd_per_hour": price})
    costs: dict[Place, dict[str, list[float]]] = {
        place: {"usd_per_mtok": [cost * scale for cost in figures.get("usd_per_mtok", [])]}
        for place, figures in subject.repeats.items()
    }
    run = subject.run.model_copy(update={"instance": instance})
    return replace(subject, run=run, repeats=costs)


def _summary(advice: Recommendation, targets: LatencyTargets, any_sound: bool) -> str:
    if not any_sound:
        return "No level has a throughput with under 1% of its requests failed."
    said = []
    if one := advice.one_user:
        said.append(f"For one user: {_who(one)}, at {one.output_tok_s:,.0f} tok/s.")
    scope = " within the latency targets" if targets else ""
    if cheap := advice.cheapest_per_token:
        said.append(
            f"Cheapest per token{scope}: {_who(cheap)}, at ${cheap.usd_per_mtok:.3g} a million"
            f"{_at(cheap)}."
        )
        hourly = advice.cheapest_per_hour
        if hourly and hourly.usd_per_hour != cheap.usd_per_hour:
            said.append(f"Cheapest per hour: {_who(hourly)}, at ${hourly.usd_per_hour:g}.")
    elif most := advice.most_throughput:
        said.append(
            f"Most throughput{scope}: {_who(most)}, at {most.output_tok_s:,.0f} tok/s{_at(most)}."
        )
    else:
        said.append("No level met the latency targets at the 95th percentile.")
    return " ".join(said)


def _who(choice: Choice) -> str:
    tie = f" (tied with {len(choice.tied_with)} more)" if choice.tied_with else ""
    return f"[{choice.label}]{tie}"


def _at(choice: Choice) -> str:
    return f" with {Load(choice.users, choice.rate)}" if choice.users or choice.rate else ""


def _would_change(
    advice: Recommendation,
    measured: Sequence[Point],
    targets: LatencyTargets,
    differences: Sequence[Difference],
) -> Iterator[str]:
    yield from (_TO_EVEN_OUT[each.name] for each in differences if each.name in _TO_EVEN_OUT)
    if (busy := advice.cheapest_per_token or advice.most_throughput) is None:
        return
    loads = [level.users or level.rate or 0 for s, level in measured if s.label == busy.label]
    if (busy.users or busy.rate) == max(loads):
        yield f"[{busy.label}] was best at its highest load. A higher one may be better still."
    if not targets and busy.ttft_p95_ms:
        yield (
            f"No latency target was given, and p95 TTFT there is {busy.ttft_p95_ms:,.0f} ms. "
            "Set max_ttft_ms or max_tpot_ms."
        )
    if advice.cheapest_per_token:
        yield "Cost per token assumes that load all the time: idle hours bill too."
    unpriced = {s.label for s, _ in measured if s.run.instance.usd_per_hour is None}
    if unpriced:
        yield f"No price is known for {len(unpriced)} of the runs, so they are in no cost ranking."


def _warnings(
    advice: Recommendation,
    by_label: dict[str, Subject],
    measured: Sequence[Point],
    quality: QualityComparison | None,
) -> Iterator[str]:
    for choice in (value for _, value in advice if isinstance(value, Choice)):
        chosen = by_label[choice.label]
        for pair in quality.pairs if quality else ():
            worse = by_label[pair.second if pair.better == pair.first else pair.first]
            if pair.better and same_setup(chosen, worse):
                yield f"[{chosen.label}] is recommended on speed or cost, but {describe(pair)}"
        for subject, level in measured:
            here = subject is chosen and (level.users, level.rate) == (choice.users, choice.rate)
            if here and level.doubts:
                yield f"[{chosen.label}]{_at(choice)} has findings: {', '.join(level.doubts)}."
