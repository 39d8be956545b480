"""What a report says, and in which order: the answer first, then what it rests on."""

from collections.abc import Iterator, Sequence

from inferlab import __version__
from inferlab.core.comparison import Comparison, Subject
from inferlab.core.nouns import Finding
from inferlab.report import answer, repeat, results, set_up
from inferlab.report.document import (
    Block,
    Commands,
    Document,
    Material,
    Point,
    Points,
    Text,
    tabulate,
)
from inferlab.report.words import cell, listed, sentence, spaced


def outline(material: Material) -> Document:
    subjects, comparison = material.subjects, material.comparison
    sections = {
        "The answer": answer.blocks(material),
        "Set-up": set_up.blocks(subjects),
        "Differences": _differences(comparison),
        "Results": results.blocks(subjects, comparison),
        "Findings": _findings(subjects, comparison),
        "Limits": [Points([Point(limit) for limit in dict.fromkeys(_limits(material))])],
        "Repeat it": _commands(subjects),
    }
    return Document(
        title=material.title or _title(subjects),
        byline=_byline(subjects),
        sections={name: blocks for name, each in sections.items() if (blocks := list(each))},
    )


def _title(subjects: Sequence[Subject]) -> str:
    engines = list(dict.fromkeys(subject.result.engine for subject in subjects))
    models = list(dict.fromkeys(s.result.model.rstrip("/").rpartition("/")[2] for s in subjects))
    served = models[0] if len(models) == 1 else f"{len(models)} models"
    return f"{' vs '.join(engines) if len(engines) == 2 else listed(engines)} serving {served}"


def _byline(subjects: Sequence[Subject]) -> str:
    days = sorted({subject.result.started_at[:10] for subject in subjects})
    count = sum(len(subject.ids) for subject in subjects)
    when = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    return f"{count} run{'s' * (count != 1)}, {when}. Written by inferlab {__version__}."


def _differences(comparison: Comparison | None) -> Iterator[Block]:
    if comparison is None:
        return
    differing = [each for each in comparison.differences if each.kind == "differs"]
    unknown = [spaced(each.name) for each in comparison.differences if each.kind == "unknown"]
    if differing:
        yield Text("Any of these may explain part of the result.")
        yield tabulate(
            differing,
            {
                "What": lambda each: spaced(each.name),
                "How": lambda each: "; ".join(
                    f"{label}: {'unknown' if value is None else value}"
                    for label, value in each.values.items()
                ),
                "Favours": lambda each: each.favours or None,
                "Why it matters": lambda each: each.note or None,
            },
            figures_from=None,
        )
    else:
        yield Text("The runs agree on everything that they all recorded.")
    if unknown:
        yield Text(f"Not recorded by every run, so these may differ too: {listed(unknown)}.")


def _findings(subjects: Sequence[Subject], comparison: Comparison | None) -> Iterator[Block]:
    found: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for finding in comparison.findings if comparison else ():
        found[finding.code, finding.summary] = finding, []
    for subject in subjects:
        for finding in subject.result.findings:
            _, labels = found.setdefault((finding.code, finding.summary), (finding, []))
            labels += [subject.label] if len(subjects) > 1 else []
    points = [
        Point(
            lead=sentence(spaced(finding.code) + (f" ({listed(labels)})" if labels else "")),
            text=f"{finding.summary} {finding.next_step}",
            aside=cell(finding.evidence) if finding.evidence and len(labels) < 2 else "",
        )
        for finding, labels in found.values()
    ]
    yield Points(points) if points else Text("None of inferlab's checks found anything.")


def _limits(material: Material) -> Iterator[str]:
    subjects = material.subjects
    yield from material.notes
    yield from material.comparison.notes if material.comparison else ()
    for subject in subjects:
        if (result := subject.result).state != "done":
            state = {"running": "was still running", "cancelled": "was cancelled"}
            yield (
                f"{subject.label} {state.get(result.state, 'failed')}, so its figures are "
                f"partial. {result.error or ''}"
            ).strip()
    swept = [subject for subject in subjects if subject.result.levels]
    for limit, labels in {
        "Imported, so measured by another client, and unknown wherever its file was silent": [
            s.label for s in subjects if s.run.kind == "imported"
        ],
        "Some levels were not repeated, so they have no interval": [
            s.label for s in swept if not all(x.output_tok_s_ci for x in s.result.levels)
        ],
        "No price is known, so there is no cost per token": [
            s.label for s in swept if s.run.instance.usd_per_hour is None
        ],
        "Priced at spot rates, which move, for machines that can be reclaimed": [
            s.label for s in swept if s.run.instance.spot
        ],
    }.items():
        if labels:
            yield f"{limit}: {listed(labels)}." if len(labels) < len(subjects) else f"{limit}."
    if any(level.usd_per_mtok for subject in swept for level in subject.result.levels):
        yield "Cost per token supposes this load all hour. Idle time and cold starts add to it."
    if not any(subject.result.quality for subject in subjects):
        yield "Speed alone was measured. Nothing here shows that the answers are correct."
    yield "The figures hold for these prompts, versions and machines. Others may rank differently."


def _commands(subjects: Sequence[Subject]) -> Iterator[Block]:
    runs = [subject.run for subject in subjects if subject.run.kind != "imported"]
    if len(runs) < len(subjects):
        yield Text("An imported run can be repeated only with the program that made it.")
    if any(run.instance.rental for run in runs):
        yield Text("These commands rent machines, which bill until they are terminated.")
    if runs:
        yield Commands(repeat.script(runs))
