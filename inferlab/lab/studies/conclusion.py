"""The end of a study: its comparisons, their reports, and an audit."""

import traceback
from collections.abc import Iterator

from inferlab.core.errors import LabError
from inferlab.core.nouns import Finding, one_of_each
from inferlab.core.results import Audit
from inferlab.core.study import Conclusion, Step, StudyRecord, Verdict
from inferlab.lab import compare, reports, runs, teardown
from inferlab.lab.calls import explained
from inferlab.lab.lab import Lab
from inferlab.lab.waiting import Wait

LONGEST_SUMMARY = 700


def conclude(lab: Lab, record: StudyRecord) -> Conclusion:
    """A report that fails must not cost the user the audit."""
    conclusion = Conclusion()
    try:
        _gather_doubts(lab, record, conclusion)
        for name, steps in sections(record):
            conclusion.comparisons.append(_verdict(lab, record, name, steps))
    except Exception as error:
        traceback.print_exc()
        conclusion.findings.insert(0, _no_report(explained(error)))
    conclusion.audit = _audit(lab, record)
    return conclusion


def sections(record: StudyRecord) -> Iterator[tuple[str, list[Step]]]:
    """What is compared: a group's variants on one sweep. Its other measurements join the first."""
    study = record.study
    for group in dict.fromkeys(variant.group for variant in study.variants):
        members = {variant.name for variant in study.variants if variant.group == group}
        steps = [step for step in record.steps if step.variant in members and step.state == "done"]
        done = {step.measurement for step in steps}
        sweeps = [m.name for m in study.measurements if m.kind == "sweeps" and m.name in done]
        later = sweeps[1:]
        if first := [step for step in steps if step.measurement not in later]:
            yield ", ".join(filter(None, [group, sweeps[0] if later else ""])), first
        for sweep in later:
            name = ", ".join(filter(None, [group, sweep]))
            yield name, [step for step in steps if step.measurement == sweep]


def _verdict(lab: Lab, record: StudyRecord, name: str, steps: list[Step]) -> Verdict:
    study, ids = record.study, [step.run for step in steps if step.run]
    pool = study.rounds > 1
    report = reports.write(
        lab,
        ids,
        title=f"{study.title}: {name}" if name else study.title,
        notes=list(_notes(record)),
        pool=pool,
        repeat_with=study.command,
    )
    differences = compare.compare(compare.load(lab, ids, pool)).differences
    return Verdict(
        name=name,
        differences=[each.name for each in differences if each.kind == "differs"],
        summary=report.summary[:LONGEST_SUMMARY],
        report=report.path,
    )


def _notes(record: StudyRecord) -> Iterator[str]:
    study = record.study
    if study.source:
        yield f"The set-up follows {study.source.rstrip('.')}."
    if study.rounds > 1:
        yield f"The variants of each place took turns, in {study.rounds} rounds."
    for variant in study.variants:
        steps = [step for step in record.steps if step.variant == variant.name]
        if missing := [step for step in steps if step.state != "done"]:
            why = next((step.error for step in missing if step.error), "The study was stopped.")
            yield f"{variant.name} lacks {len(missing)} of its {len(steps)} runs. {why}"


def _gather_doubts(lab: Lab, record: StudyRecord, conclusion: Conclusion) -> None:
    for step in record.steps:
        if step.run and step.state == "done":
            found = runs.get(lab, Wait(0), step.run).findings
            codes = [*conclusion.doubts.get(step.variant, ()), *(each.code for each in found)]
            conclusion.doubts[step.variant] = list(dict.fromkeys(codes))
            named = [
                f.model_copy(update={"summary": f"{step.variant}: {f.summary}"}) for f in found
            ]
            conclusion.findings = one_of_each([*conclusion.findings, *named])


def _audit(lab: Lab, record: StudyRecord) -> Audit:
    providers = {booking.provider for booking in record.bookings}
    try:
        return teardown.audit(lab, providers.pop() if len(providers) == 1 else None)
    except (LabError, OSError) as error:
        return Audit(status="unknown", items=[], checked=[], notes=[str(error)])


def _no_report(error: LabError) -> Finding:
    return Finding(
        code="no_report",
        summary=f"The runs are saved, and a report could not be written. {error.cause}",
        evidence={},
        next_step="Give the runs to compare_runs or write_report.",
    )
