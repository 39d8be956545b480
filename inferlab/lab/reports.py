"""Charts and reports of runs, and the files that hold them."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel

from inferlab.agent.commands import ReadStatus
from inferlab.agent.files import write_atomically
from inferlab.core.comparison import Comparison, Subject
from inferlab.core.errors import LabError, unknown
from inferlab.core.nouns import Run, new_id
from inferlab.core.redaction import scrubbed
from inferlab.core.reports import CURVES, TIMELINES, ChartName, Plot, Report, ReportFormat
from inferlab.core.results import StageTime
from inferlab.lab import compare, snapshots
from inferlab.lab.jobs import JobView
from inferlab.lab.lab import Lab
from inferlab.report import answer
from inferlab.report.document import Material

M = TypeVar("M", bound=BaseModel)

SUFFIXES: dict[ReportFormat, str] = {
    "html": ".html",
    "markdown": ".md",
    "csv": ".csv",
    "json": ".json",
}
_FORMATS = {suffix: name for name, suffix in SUFFIXES.items()}
URI = "inferlab://reports"
LONGEST_SUMMARY = 2000
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_NEEDS: dict[ChartName | None, str] = {
    "cost": "It needs a price: give usd_per_hour when you create or attach an instance.",
    "cold_start": "It needs an engine that inferlab started.",
    "scale_out": "It needs a finished run_scale_out_test.",
}


def write(
    lab: Lab,
    run_ids: Sequence[str],
    format: ReportFormat | None = "html",
    path: str | Path | None = None,
    overwrite: bool = False,
    title: str | None = None,
    notes: Sequence[str] = (),
    pool: bool = False,
) -> Report:
    """`notes` are sentences for the section on limits. With no `format`, `path` decides."""
    format = format or _FORMATS.get(Path(path or "").suffix.lower(), "html")
    if format not in SUFFIXES:
        raise unknown("format", format, SUFFIXES)
    target = _target(lab, path, SUFFIXES[format], overwrite)
    subjects = _load(lab, run_ids, pool)
    comparison, refusal = _compared(subjects)
    material = Material(
        subjects=[_public_subject(subject) for subject in subjects],
        comparison=comparison and _public_copy(comparison),
        stages=_stages(lab, subjects),
        title=_public(title),
        notes=_public([*notes, *refusal]),
    )
    text = import_module(f"inferlab.report.as_{format}").render(material)  # HTML loads matplotlib
    _save(target, text.encode(errors="replace"), overwrite)
    in_home = target.parent == _folder(lab) and target.name in saved(lab)
    unfinished = any(subject.result.state == "running" for subject in subjects)
    return Report(
        path=str(target),
        format=format,
        summary=answer.summary(material)[:LONGEST_SUMMARY],
        resource=f"{URI}/{target.name}" if in_home else None,
        next_step="A run goes on. Wait with get_run, then write again." if unfinished else None,
    )


def plot(
    lab: Lab,
    run_ids: Sequence[str],
    chart: ChartName | None = None,
    path: str | Path | None = None,
    overwrite: bool = False,
) -> Plot:
    """With no `chart`: a scale-out test's timeline, or else the curves that the runs allow."""
    from inferlab.report import charts

    if chart and chart not in get_args(ChartName):
        raise unknown("chart", chart, get_args(ChartName))
    target = _target(lab, path, ".png", overwrite)
    subjects = [_public_subject(subject) for subject in _load(lab, run_ids)]
    timelines = all(each.result.scale_out and each.result.scale_out.steps for each in subjects)
    names = [chart] if chart else TIMELINES[:1] if timelines else CURVES
    picture = charts.draw(names, subjects, _stages(lab, subjects), "png")
    if picture is None:
        raise LabError(
            f"These runs have nothing to draw{f' for {chart}' if chart else ''}.",
            _NEEDS.get(chart, "It needs a sweep with a finished level. For evals, write_report."),
        )
    _save(target, picture.content, overwrite)
    summary = f"{', '.join(charts.TITLES[name] for name in picture.charts)}."
    if unfinished := [s.label for s in subjects if s.result.state != "done"]:
        summary += f" Unfinished: {', '.join(unfinished)}."
    if picture.absent:
        summary += f" Not drawn, for lack of such figures: {', '.join(picture.absent)}."
    if doubts := sorted({code for s in subjects for x in s.result.levels for code in x.doubts}):
        summary += f" Findings that bear on it, in get_run: {', '.join(doubts)}."
    result = Plot(path=str(target), charts=picture.charts, summary=summary[:LONGEST_SUMMARY])
    return result.showing(picture.content)


def saved(lab: Lab) -> list[str]:
    """The names of the reports and charts in the home, newest first."""
    files = [path for path in _folder(lab).glob("*") if _NAME.fullmatch(path.name)]
    files = [path for path in files if path.suffix in (*SUFFIXES.values(), ".png")]
    return [path.name for path in sorted(files, key=lambda path: -path.lstat().st_mtime)]


def read(lab: Lab, name: str) -> bytes:
    if name not in (names := saved(lab)):
        raise unknown("report", name, names, "Make one with write_report.")
    return (_folder(lab) / name).read_bytes()


def _folder(lab: Lab) -> Path:
    return lab.home / "reports"


def _load(lab: Lab, run_ids: Sequence[str], pool: bool = False) -> list[Subject]:
    if not run_ids:
        raise LabError("No run was named.", "list_runs shows their ids.")
    return compare.load(lab, list(dict.fromkeys(run_ids)), pool=pool)


def _compared(subjects: Sequence[Subject]) -> tuple[Comparison | None, list[str]]:
    """Runs that cannot be compared can still be reported, with the reason."""
    if len(subjects) == 1:
        return None, []
    try:
        return compare.compare(subjects), []
    except LabError as error:
        return None, [f"The runs are not compared. {error.cause}"]


def _stages(lab: Lab, subjects: Sequence[Subject]) -> dict[str, list[StageTime]]:
    runs = {s.run.deployment.id: s.run for s in subjects if s.run.kind != "imported"}
    return {key: _install(lab, run) for key, run in runs.items() if run.deployment.settings}


def _install(lab: Lab, run: Run) -> list[StageTime]:
    """From the copy in the home. A host is asked only while its instance is alive."""
    folder = run.instance.folder_of(run.deployment)
    status = lab.this_machine.ask(ReadStatus(folder))
    if status is None and (now := lab.ledger.with_id(run.instance.id)) and not now.ended_at:
        with suppress(LabError):
            status = JobView(lab, now, folder).status()
    return snapshots.stages(snapshots.Snapshot(run.instance, run.deployment, status, "ready"))


def _public_subject(subject: Subject) -> Subject:
    return replace(
        subject,
        label=_public(subject.label),
        run=_public_copy(subject.run),
        result=_public_copy(subject.result),
    )


def _public_copy(model: M) -> M:
    return model.model_validate(_public(model.model_dump(mode="json")))


def _public(value: Any) -> Any:
    """Fit to publish: without secrets, and with `~` for the user's home folder."""
    home = re.compile(rf"(?<![\w.~-]){re.escape(str(Path.home()))}(?![\w.-])")

    def homeless(each: Any) -> Any:
        if isinstance(each, dict):
            return {homeless(key): homeless(inner) for key, inner in each.items()}
        if isinstance(each, list):
            return [homeless(inner) for inner in each]
        return home.sub("~", each) if isinstance(each, str) and Path.home().name else each

    return homeless(scrubbed(value))


def _target(lab: Lab, path: str | Path | None, suffix: str, overwrite: bool) -> Path:
    name = f"{new_id()}{suffix}"
    if not path:
        return _folder(lab) / name
    try:
        target = Path(path).expanduser().resolve()
    except (RuntimeError, ValueError) as error:
        raise LabError(f"That path cannot be used: {error}.", "Give another path.") from None
    if target.is_dir() or str(path).endswith(os.sep):
        return target / name
    # So that a slip, even with overwrite, cannot replace a file of another kind.
    if target.suffix.lower() != suffix:
        raise LabError(
            f"{target} does not end in {suffix}.", "Change its ending, or ask for another format."
        )
    if target.exists() and not overwrite:
        raise _taken(target)
    return target


def _save(target: Path, content: bytes, overwrite: bool) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not overwrite:
            target.touch(exist_ok=False)  # another writer may have come since the first look
        write_atomically(target, content)
    except OSError as error:
        if isinstance(error, FileExistsError) and target.is_file():
            raise _taken(target) from None
        if not overwrite:
            with suppress(OSError):
                target.unlink()
        raise LabError(
            f"{target} cannot be written: {error.strerror}.", "Give another path."
        ) from None


def _taken(target: Path) -> LabError:
    return LabError(f"{target} already exists.", "Give another path, or overwrite to replace it.")
