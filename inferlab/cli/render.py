"""Results as text and tables. What a user or a model wrote is never read as markup."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from inferlab.cli import compare, quality, scale_out, study
from inferlab.cli.runner import for_people, with_options
from inferlab.core import results
from inferlab.core.comparison import Comparison, Gate, load_words
from inferlab.core.nouns import Finding, Observed
from inferlab.core.offers import Offer, Offers, Quotas
from inferlab.core.results import Level
from inferlab.core.study import StudyResult
from inferlab.engines.signatures import readable

UNKNOWN = "-"
PIPED_WIDTH = 100
_RUN_IDS = re.compile(r"(\d{8}-\d{6}-\w+ ?)+")

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = PIPED_WIDTH


def show(result: results.Result) -> None:
    body(result)
    findings(result.findings)
    if result.billing:
        prose(str(result.billing), "bold yellow")
    if result.next_step:
        prose(with_options(result.next_step), "dim")


def say(text: str, style: str = "") -> None:
    console.print(Text(readable(text), style), soft_wrap=True)


def prose(text: str, style: str = "", indent: str = "") -> None:
    """Wrapped between words. Logs and commands go through `say`, so that they can be copied."""
    lines = textwrap.wrap(
        for_people(text),
        console.width - len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    say("\n".join(indent + line for line in lines), style)


def findings(found: Iterable[Finding], about: str = "") -> None:
    for finding in found:
        where = ", ".join(filter(None, [about, finding.evidence.get("at")]))
        say(f"! {finding.code}" + (f" ({where})" if where else ""), "yellow")
        prose(f"{finding.summary} {with_options(finding.next_step)}", indent="  ")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are words, and the rest are figures. A run's id is never split,
    nor is any word in a pipe: both are there to be copied."""
    cells = [[cell(value) for value in row] for row in rows]
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        column = [row[place] for row in cells]
        has_ids = any(map(_RUN_IDS.fullmatch, column))
        words = " ".join([header, *column]).split()
        grid.add_column(
            Text(readable(header)),
            justify="left" if place < left else "right",
            overflow="fold",
            no_wrap=has_ids,
            min_width=None if console.is_terminal else max(map(len, words), default=None),
        )
    for row in cells:
        grid.add_row(*(Text(x.replace(" ", "\n") if _RUN_IDS.fullmatch(x) else x) for x in row))
    console.print(grid, crop=False)


def cell(value: object) -> str:
    if isinstance(value, float):
        return (
            f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:#.3g}"
        )
    return UNKNOWN if value is None else readable(str(value))


def describe(observed: Observed) -> str:
    known = {name: value for name, value in observed if value and name != "vector_instructions"}
    return ", ".join(f"{name} {value}" for name, value in known.items())


def level_table(labelled: Sequence[tuple[str, Level]], bursts: bool = False) -> None:
    levels = [level for _, level in labelled]
    columns: dict[str, Callable[[Level], object]] = {
        "users": lambda level: level.users,
        "req/s": lambda level: level.rate,
        "input\ntokens": lambda level: level.input_tokens and round(level.input_tokens),
        "sent": lambda level: level.requests,
        "failed": lambda level: level.failed,
        "cut": lambda level: level.cancelled or None,
        "output\ntok/s": lambda level: level.output_tok_s,
        "95%\n±": _margin,
        "tok/s\na user": lambda level: level.user_tok_s,
        "TTFT ms\np50": lambda level: level.ttft_p50_ms,
        "TTFT ms\np95": lambda level: level.ttft_p95_ms,
        "TPOT ms\np50": lambda level: level.tpot_p50_ms,
        "$ per\nMtok": lambda level: level.usd_per_mtok,
        "meets": lambda level: {True: "yes", False: "no", None: None}[level.meets_targets],
    }
    if bursts:
        columns["wall\ns"] = lambda level: level.wall_s
        columns["response\ns"] = lambda level: level.response_time_s
        columns["response\ntok/s"] = lambda level: level.response_tok_s
    columns = {h: read for h, read in columns.items() if any(read(x) is not None for x in levels)}
    named = any(label for label, _ in labelled)
    for least_needed in ("TTFT ms\np95", "input\ntokens", "tok/s\na user", "95%\n±", "sent"):
        cells = [[*h.split("\n"), *(cell(read(x)) for x in levels)] for h, read in columns.items()]
        if sum(max(map(len, column)) + 2 for column in cells) + 14 * named > console.width:
            columns.pop(least_needed, None)  # --json has them all
    rows = [
        [label] * named + [read(level) for read in columns.values()] for label, level in labelled
    ]
    table(["engine"] * named + list(columns), rows, left=named)


def _margin(level: Level) -> float | None:
    interval = level.output_tok_s_ci
    return interval[1] - level.output_tok_s if interval and level.output_tok_s else None


@singledispatch
def body(result: results.Result) -> None:
    """A result that has no layout of its own: its summary, then each field that is known."""
    fields = result.model_dump(exclude={*results.Result.model_fields}, exclude_none=True)
    say(for_people(fields.pop("summary", "")), "bold")
    for name, value in fields.items():
        rows = value if isinstance(value, list) and any(type(v) is dict for v in value) else [value]
        for row in rows if value != [] else ():
            say(f"  {name}: {_inline(row)}")


body.register(Comparison, compare.show_comparison)
body.register(StudyResult, study.show_study)
body.register(Gate, compare.show_gate)


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_inline(inner)}" for name, inner in value.items())
    return "; ".join(map(_inline, value)) if isinstance(value, list) else cell(value)


@body.register
def _instance(result: results.InstanceResult) -> None:
    machine = result.host or (result.url_note and "the remote machine")
    on_host = f" on {machine}" if machine else ""
    at = f" at {result.url}" if result.url else ""
    say(f"{result.instance}: {result.state}, {result.engine}{at}{on_host}", "bold")
    for stage in result.stages:
        note = "" if stage.state == "done" else f"  {stage.state} {stage.detail}"
        say(f"  {stage.name:<18}{stage.seconds:>6.1f} s{note}")
    terms = {name.replace("_", " "): value for name, value in result.terms.items()}
    laptop_off, _ = terms.pop("with the laptop off", None), terms.pop("stop armed", None)
    lines = {
        "model": result.weights.name if result.weights else result.model,
        "observed": result.observed and describe(result.observed),
        "start-up": _inline(result.startup),
        "where": result.account
        and f"{result.instance_type} in {result.region}, account {result.account}",
        "terms": _inline(terms),
        "with this computer off": laptop_off,
        "worst case": result.worst_case_usd and f"${result.worst_case_usd:.2f}",
        "deadline": result.deadline,
        "error": result.error,
        "log": result.log_tail and f"\n{result.log_tail}",
    }
    for label, value in lines.items():
        if value:
            say(f"  {label}: {value}")


@body.register
def _instances(result: results.InstanceList) -> None:
    headers = ["instance", "state", "provider", "engine", "model", "deadline", "$ so far"]
    rows = [
        (r.instance, r.state, r.provider, r.engine, r.model, r.deadline, _cost(r))
        for r in result.instances
    ]
    table(headers, rows, left=6) if rows else say("There are no instances.")


def _cost(row: results.InstanceRow) -> str:
    return "at most " * row.cost_at_most + cell(row.cost_usd)


@body.register
def _logs(result: results.Logs) -> None:
    say(result.log)


@body.register
def _health(result: results.Health) -> None:
    verdict = {True: "healthy", False: "NOT healthy", None: "waking"}[result.ok]
    say(f"{result.instance}: {verdict}. {result.summary}", "bold")
    scale_out.show_wake(result.wake_s)
    if result.reply:
        prose(f"reply: {result.reply}", indent="  ")


@body.register
def _reply(result: results.Reply) -> None:
    if result.reasoning:
        say(result.reasoning, "dim")
    say(result.text)
    say(
        f"{cell(result.input_tokens)} tokens in, {result.output_tokens} out; TTFT "
        f"{cell(result.ttft_ms)} ms, TPOT {cell(result.tpot_ms)} ms",
        "dim",
    )
    scale_out.show_wake(result.wake_s)


@body.register
def _run(result: results.RunResult) -> None:
    say(
        f"Run {result.run}: {result.progress or result.state}, {result.engine}, {result.model}",
        "bold",
    )
    if result.levels:
        level_table([("", level) for level in result.levels], "burst" in result.method.workload)
    if result.capacity:
        price = result.capacity.usd_per_mtok
        say(
            result.capacity.summary
            + (f" That is ${price:.3g} per million tokens." if price else "")
        )
    elif result.saturation_users:
        say(f"Past {load_words(result.saturation_users, None)}, more add little throughput.")
    quality.show_eval(result)
    scale_out.show_platform(result)
    for text in filter(None, [result.error, result.log_tail]):
        say(text)
    say(f"Records: {result.folder}", "dim")


@body.register
def _runs(result: results.RunList) -> None:
    rows = [(r.run, r.state, r.kind, r.instance, r.engine, r.model) for r in result.runs]
    headers = ["run", "state", "kind", "instance", "engine", "model"]
    table(headers, rows, left=6) if rows else say("There are no runs.")
    if result.next_offset:
        say(f"{result.total} in all. The next page: --offset {result.next_offset}", "dim")


@body.register
def _teardown(result: results.Teardown) -> None:
    bound = "at most " * result.cost_at_most
    cost = f" It cost {bound}${result.cost_usd:.4f}." if result.cost_usd else ""
    prose(f"{result.instance}: {result.state}. {result.summary}{cost}")


@body.register
def _audit(result: results.Audit) -> None:
    say(f"Audit: {result.status}", "bold green" if result.status == "clean" else "bold red")
    if result.items:
        for item in result.items:
            whose = (
                f"ours, {item.instance}"
                if item.ours and item.instance
                else "ours"
                if item.ours
                else "not ours"
            )
            say(f"{item.kind} {item.id} ({', '.join(filter(None, [item.region, whose]))})")
            hourly, monthly = item.usd_per_hour, item.usd_per_month
            each, idle = (
                (" for each instance", " if unused") if item.kind == "service" else ("", "")
            )
            facts = [
                f"{item.detail.rstrip('.')}.",
                "" if hourly is None else f"${hourly:.4g} an hour{each}.",
                "" if monthly is None else f"${monthly:,.2f} a month{idle}.",
                f"Its deadline is {item.deadline}." if item.deadline else "",
            ]
            prose(" ".join(filter(None, facts)), indent="  ")
    if result.left_off:
        say(f"{result.left_off} more are left off.")
    for note in result.notes:
        prose(note)


@body.register
def _offers(result: Offers) -> None:
    say(
        f"{result.provider}, {cell(result.region)}: on demand as of {cell(result.priced_at)}, "
        f"spot as of {cell(result.spot_priced_at)}",
        "bold",
    )
    headers = ["type", "GPU", "CPU", "fits", "extra work", "GiB a\nGPU", "$ an\nhour", "spot"]
    if result.offers:
        table(headers, map(_offer_row, result.offers), left=5)
    for offer in result.offers:
        if best := offer.measured:
            doubts = f" Doubts: {', '.join(best.doubts)}." if best.doubts else ""
            prose(
                f"{offer.instance_type}: ${cell(best.usd_per_mtok)} per million tokens (spot "
                f"${cell(best.spot_usd_per_mtok)}), with {best.engine} and {best.model} in run "
                f"{best.run}.{doubts}"
            )
    for note in result.notes:
        prose(note)


def _offer_row(offer: Offer) -> Sequence[object]:
    count = offer.gpu_count * offer.gpu_share
    fits = {True: "partly" if offer.cpu_offload_gib else "yes", False: "no", None: UNKNOWN}
    return (
        offer.instance_type,
        offer.gpu if count == 1 else f"{count:g} x {offer.gpu}",
        offer.architecture,
        fits[offer.fits] + (f", on {offer.gpus_needed}" if offer.gpus_needed else ""),
        ", ".join(offer.extra_work),
        offer.gpu_memory_mib and offer.gpu_memory_mib / 1024,
        _price(offer.usd_per_hour),
        _price(offer.spot_usd_per_hour),
    )


def _price(usd: float | None) -> str | None:
    return None if usd is None else f"{usd:.4f}"


@body.register
def _quotas(result: Quotas) -> None:
    say(", ".join(filter(None, [result.provider, result.region, result.instance_type])), "bold")
    headers = ["family", "market", "unit", "limit", "used", "headroom"]
    headers += ["needs", "would_fit"] if result.instance_type else []
    table(headers, [[getattr(q, name) for name in headers] for q in result.quotas], left=3)
    if result.zones:
        rows = [
            (z.zone, z.zone_id, z.placement_score, _price(z.spot_usd_per_hour))
            for z in result.zones
        ]
        table(["zone", "id", "score", "spot $ an hour"], rows, left=2)
    for quota in result.quotas:
        say(f"To raise {quota.family}, {quota.market}: {quota.raise_with}", "dim")
    for note in result.notes:
        prose(note)
