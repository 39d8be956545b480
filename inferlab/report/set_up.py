"""The table of what was run, on what, and how."""

from collections.abc import Iterator, Sequence
from typing import Any

from inferlab.core.comparison import Subject
from inferlab.core.nouns import Observed
from inferlab.report.document import Block, Table, Text
from inferlab.report.words import UNKNOWN, cell, dollars, spaced

LONGEST_CELL = 300
WIDEST = 4  # runs side by side; more go on in another table


def blocks(subjects: Sequence[Subject]) -> Iterator[Block]:
    """What all runs share is said once."""
    facts = [_facts(subject) for subject in subjects]
    rows = [[name, *(_short(cell(each[name])) for each in facts)] for name in facts[0]]
    rows = [row for row in rows if set(row[1:]) != {UNKNOWN}]
    shared = [row[:2] for row in rows if len(set(row[1:])) == 1]
    own = [row for row in rows if len(set(row[1:])) > 1]
    for start in range(0, len(subjects) if own else 0, WIDEST):
        labels = [subject.label for subject in subjects[start : start + WIDEST]]
        part = [[row[0], *row[1 + start : 1 + start + WIDEST]] for row in own]
        yield Table(["", *labels], part, figures_from=None)
    if shared:
        heading = "All runs" if len(subjects) > 1 else subjects[0].label
        yield Table(["", heading], shared, figures_from=None)
    if any(UNKNOWN in row for row in own):
        yield Text("A dash is unknown, or does not apply.", "aside")


def _facts(subject: Subject) -> dict[str, object]:
    run, method = subject.run, subject.result.method
    deployment, instance = run.deployment, run.instance
    observed, weights, host = (
        deployment.observed or Observed(),
        deployment.weights,
        deployment.host or {},
    )
    settings = deployment.settings.asked() if deployment.settings else {}
    slots, context = settings.pop("slots", None), settings.pop("context", None)
    price = instance.usd_per_hour
    return {
        "Engine": _joined(deployment.engine, observed.version, by=" "),
        "Build": _joined(observed.build, observed.backend),
        "Image": deployment.runtime and deployment.runtime.image,
        "Model": deployment.model,
        "Weights": weights and _joined(weights.format, weights.quantisation),
        "Revision": weights and weights.revision,
        "Slots": observed.slots or slots,
        "Context, tokens": observed.context or context,
        "Drafter": deployment.startup.get("drafter"),
        "Other settings": settings or None,
        "Where": _joined(instance.provider, instance.instance_type, instance.region),
        "GPU": _gpus(host),
        "Driver": host.get("driver"),
        "CPU": _joined(host.get("cpu"), host.get("cores") and f"{host['cores']} cores"),
        "Price": None if price is None else f"{dollars(price)} an hour{', spot' * instance.spot}",
        "Measurement": spaced(run.kind),
        "Workload": {spaced(k): v for k, v in method.workload.items()} or None,
        "Load sent from": method.load_from,
        "Run": subject.ids,
    }


def _gpus(host: dict[str, Any]) -> str | None:
    if "gpus" not in host:
        return None
    names = [gpu["name"] for gpu in host["gpus"]]
    counted = [f"{names.count(name)} \N{MULTIPLICATION SIGN} {name}" for name in sorted(set(names))]
    return ", ".join(counted) or ("unified memory" if host.get("unified_memory") else "none")


def _joined(*parts: str | None, by: str = ", ") -> str | None:
    return by.join(dict.fromkeys(filter(None, parts))) or None


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}\N{HORIZONTAL ELLIPSIS}"
