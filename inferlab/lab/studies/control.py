"""Starting, reading, resuming and cancelling a study."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from inferlab.agent.files import is_held, write_atomically
from inferlab.agent.folder import JobFolder, Status
from inferlab.core.errors import LabError
from inferlab.core.nouns import Finding, Instance, as_time, new_id
from inferlab.core.results import RunRow, RunState
from inferlab.core.study import (
    WHERE_FIGURES_ARE,
    Booking,
    Step,
    Study,
    StudyRecord,
    StudyResult,
    VariantRow,
)
from inferlab.lab import budget, worker
from inferlab.lab.lab import Lab
from inferlab.lab.waiting import Wait, describe
from inferlab.store.studies import StudyStore
from inferlab.workloads import study_files

CANCEL_PATIENCE_S = 40.0
STARTING = "(studies)"  # a lock's name that no instance can have
STATES: dict[str, RunState] = {"running": "running", "done": "done", "stopped": "cancelled"}


def preview(lab: Lab, file: str | None, inline: dict[str, Any] | None = None) -> StudyResult:
    from inferlab.lab.studies.preview import preview

    study = study_files.read(file, inline)
    found = preview(lab, study)
    result = StudyResult(
        run=None,
        state="preview",
        runs=[],
        variants=found.variants,
        findings=found.findings,
        next_step="These are estimates, and nothing was started. Leave preview out to run it.",
        **_totals(study, found.bookings),
    )
    if result.worst_case_usd and (obstacle := _money_obstacle(lab, study, result.worst_case_usd)):
        result.findings.insert(0, obstacle)
    if result.worst_case_usd:
        result.next_step = (
            "These are estimates, and nothing was started. To run, it needs a budget for its worst "
            "case, and each cloud's set-up, sign-in and quota, which check_quotas tests. Then "
            "leave preview out."
        )
    return result


def start(lab: Lab, file: str | None, inline: dict[str, Any] | None = None) -> str:
    """Returns the study's id. Safe to repeat: the same study is resumed while it is unfinished."""
    from inferlab.lab.studies.preview import preview

    study, store = study_files.read(file, inline), StudyStore(lab.home)
    if (record := _to_resume(lab, study)) is None:
        if any(place.provider in lab.clouds for place in study.places):
            budget.require(lab)
        bookings = preview(lab, study, to_start=True).bookings
        if study.max_usd is not None and _worst_case_usd(bookings) > study.max_usd:
            raise _over_its_cap(study, _worst_case_usd(bookings))
        steps = [step for place in study.places for step in study.steps(place)]
        record = StudyRecord(
            id=new_id(), created_at=time.time(), study=study, bookings=bookings, steps=steps
        )
    with lab.changing(STARTING):
        if earlier := _to_resume(lab, study):
            _set_going(lab, earlier)
            return earlier.id
        store.save(record)  # first, so that no money is ever held for a study that nobody knows
        try:
            _set_going(lab, record)
        except LabError:
            shutil.rmtree(store.folder(record.id).path)
            raise
    return record.id


def get(lab: Lab, wait: Wait, study_id: str) -> StudyResult:
    """Resumes one that was killed, unless that would begin to bill from nothing."""
    store = StudyStore(lab.home)
    folder = store.folder(study_id)
    if _status(folder).state == "lost":
        with lab.changing(STARTING):
            if _status(folder).state == "lost" and not _would_launch(lab, store.get(study_id)):
                _set_going(lab, store.get(study_id))
    wait.while_running(lambda: _status(folder))
    status = _status(folder)  # before the record, so that a finished study has its conclusion
    return _result(lab, store.get(study_id), status)


def cancel(lab: Lab, study_id: str, patience_s: float = CANCEL_PATIENCE_S) -> StudyResult:
    """The worker is asked and never killed, because it has machines to end."""
    store = StudyStore(lab.home)
    store.get(study_id)
    folder = store.folder(study_id)
    with lab.changing(STARTING):
        if _status(folder).state in ("running", "lost"):
            write_atomically(folder.stop, b"it was cancelled")
            _start_worker(lab, folder)
    return get(lab, Wait(patience_s), study_id)


def row(lab: Lab, study_id: str) -> RunRow:
    store = StudyStore(lab.home)
    record = store.get(study_id)
    engines = dict.fromkeys(variant.engine for variant in record.study.variants)
    models = list(dict.fromkeys(variant.model for variant in record.study.variants))
    return RunRow(
        run=study_id,
        state=STATES.get(_status(store.folder(study_id)).state, "failed"),
        kind="study",
        instance=record.study.title[:60],
        engine=", ".join(engines),
        model=f"{len(models)} models" if models[1:] else models[0],
        started_at=as_time(record.created_at),
    )


def _status(folder: JobFolder) -> Status:
    if is_held(folder.alive) and not folder.status.exists():
        return Status()
    return folder.read_status() or Status("lost")


def _to_resume(lab: Lab, study: Study) -> StudyRecord | None:
    """The same study, if it is unfinished. Refuses to start one beside what it would double."""
    store, origin = StudyStore(lab.home), {"file", "command"}
    unfinished = []
    for study_id in store.ids():
        folder = store.folder(study_id)
        if (state := _status(folder).state) in ("running", "lost") and not folder.stop_reason():
            with suppress(LabError):  # a damaged one must not block every other
                unfinished.append((store.get(study_id), state))
    for record, _ in unfinished:
        if record.study.model_dump(exclude=origin) == study.model_dump(exclude=origin):
            return record
    for record, state in unfinished:
        edited = study.file is not None and study.file == record.study.file
        if edited or (state == "lost" and _live(lab, record)):
            why = "is of the same file, with other contents" if edited else "still has an instance"
            raise LabError(
                f"Study {record.id} is unfinished and {why}. No other was started.",
                f"Finish it with get_run(run={record.id!r}), or end it with "
                f"cancel_run(run={record.id!r}).",
            )
    return None


def _live(lab: Lab, record: StudyRecord) -> list[Instance]:
    names = {record.instance_name(booking.place) for booking in record.bookings}
    return [each for each in lab.ledger.live() if each.name in names]


def _set_going(lab: Lab, record: StudyRecord) -> None:
    folder = StudyStore(lab.home).folder(record.id)
    if is_held(folder.alive):
        return
    holds = {record.instance_name(b.place): b.worst_case_usd or 0.0 for b in _to_rent(record)}
    if holds and folder.stop_reason() is None:
        with budget.reserving(lab) as budget_usd:
            lab.ledger.hold(holds, budget_usd)
    _start_worker(lab, folder)


def _start_worker(lab: Lab, folder: JobFolder) -> None:
    if not is_held(folder.alive):
        worker.start(lab, "inferlab.lab.studies.conductor", folder, patience_s=1.0)


def _to_rent(record: StudyRecord) -> list[Booking]:
    """The places in a cloud that still have work."""
    left = {step.variant for step in record.steps if step.state in ("pending", "running")}
    places = {variant.place for variant in record.study.variants if variant.name in left}
    return [each for each in record.bookings if each.worst_case_usd and each.place in places]


def _would_launch(lab: Lab, record: StudyRecord) -> bool:
    if StudyStore(lab.home).folder(record.id).stop_reason() is not None:
        return False
    billing = any(i.rental and (i.deadline or 0) > time.time() for i in _live(lab, record))
    return bool(_to_rent(record)) and not billing


def _result(lab: Lab, record: StudyRecord, status: Status) -> StudyResult:
    conclusion = record.conclusion
    names = [record.instance_name(booking.place) for booking in record.bookings]
    used = [each for name in names for each in lab.ledger.all_named(name)]
    result = StudyResult(
        run=record.id,
        state=STATES.get(status.state, "failed"),
        runs=record.runs,
        variants=[_variant_row(record, variant.name) for variant in record.study.variants],
        cost_usd=round(sum(each.cost_usd or 0 for each in used), 4) or None,
        cost_at_most=any(each.cost_at_most for each in used),
        **_totals(record.study, record.bookings),
    )
    if failed := [row for row in result.variants if row.error]:
        result.findings.append(_variants_failed(failed))
    if conclusion:
        for each in conclusion.comparisons:  # stored relative to the home, which may move
            each.report = str(lab.home / each.report)
        result.comparisons, result.audit = conclusion.comparisons, conclusion.audit
        result.report = next((each.report for each in conclusion.comparisons), None)
        result.findings += conclusion.findings
    if status.state == "running":
        result.progress = describe(status)[0]
        result.next_step = "The study goes on by itself. Wait for it with get_run."
    elif status.state == "lost":
        result.error = "The study was interrupted, and its money is still reserved."
        result.next_step = "The same run_study call resumes it. cancel_run ends it."
    else:
        result.error = status.cause if status.state == "failed" else None
        why = f"Stopped because {status.cause}." if status.state == "stopped" else status.next_step
        result.next_step = " ".join(filter(None, [why, *_at_the_end(result, _live(lab, record))]))
    return result


def _at_the_end(result: StudyResult, left: list[Instance]) -> Iterator[str]:
    if left:
        yield f"{left[0].name!r} could not be ended: terminate_instance tries again, and says why."
    elif result.audit and result.audit.status == "clean":
        yield "Nothing is left running."
    else:
        yield "Its instances have ended, but its audit was not clean: see audit_billables."
    if result.comparisons:
        yield WHERE_FIGURES_ARE


def _variant_row(record: StudyRecord, name: str) -> VariantRow:
    steps: list[Step] = [step for step in record.steps if step.variant == name]
    states = {step.state for step in steps}
    if {"pending", "done"} <= states:
        states.add("running")  # between its turns
    return VariantRow(
        variant=name,
        state=min(states, key=("running", "pending", "failed", "cancelled", "done").index),
        runs=[step.run for step in steps if step.run],
        doubts=record.conclusion.doubts.get(name, []) if record.conclusion else [],
        error=next((step.error for step in steps if step.error), None),
    )


def _variants_failed(rows: list[VariantRow]) -> Finding:
    return Finding(
        code="variant_failed",
        summary=f"{len(rows)} of the variants failed, in whole or in part, and the comparison "
        "lacks what they did not measure.",
        evidence={"variants": [row.variant for row in rows[:5]]},
        next_step="Each one's error gives the cause.",
    )


def _totals(study: Study, bookings: list[Booking]) -> dict[str, Any]:
    shown: dict[str, Any] = {"order": {}, "most_usd_per_hour": None}
    return {
        "title": study.title,
        "places": [booking.model_copy(update=shown) for booking in bookings],
        "minutes": math.fsum(booking.minutes for booking in bookings),
        "worst_case_usd": _worst_case_usd(bookings),
    }


def _worst_case_usd(bookings: list[Booking]) -> float:
    return round(sum(booking.worst_case_usd or 0.0 for booking in bookings), 2)


def _over_its_cap(study: Study, worst_case_usd: float) -> LabError:
    return LabError(
        f"The study could cost ${worst_case_usd:,.2f}, and its max_usd is ${study.max_usd:,.2f}.",
        "Measure less, shorten a place's ttl_minutes, or raise max_usd.",
    )


def _money_obstacle(lab: Lab, study: Study, worst_case_usd: float) -> Finding | None:
    try:
        if study.max_usd is not None and worst_case_usd > study.max_usd:
            raise _over_its_cap(study, worst_case_usd)
        budget.check(lab, worst_case_usd)
    except LabError as error:
        return Finding(
            code="over_budget",
            summary=f"It would be refused now. {error.cause}",
            evidence={"worst_case_usd": worst_case_usd},
            next_step=error.next_step,
        )
    return None
