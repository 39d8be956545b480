"""Starting an eval, and scoring it from its folder."""

import math
import time
from contextlib import suppress
from typing import Any

import msgspec

from inferlab.agent.answers import read_answers
from inferlab.agent.commands import ReadFacts
from inferlab.agent.folder import Status
from inferlab.agent.jobs import AskJob
from inferlab.analysis.stats import tidy
from inferlab.core.errors import LabError
from inferlab.core.nouns import Deployment, Finding, Observed, Run, new_id, one_of_each
from inferlab.core.quality import EvalRequest, Mark
from inferlab.core.results import Method, RunResult, RunRow
from inferlab.hosts.host import UnreachableError
from inferlab.lab import measure
from inferlab.lab.jobs import JobView, teardown_hint
from inferlab.lab.lab import Lab
from inferlab.lab.snapshots import engine_of, ready
from inferlab.lab.waiting import describe
from inferlab.quality import bfcl, findings, misses, suites
from inferlab.quality.marking import Marked, mark_all, tally
from inferlab.quality.suites import Suite

SUITE_FILE = "suite.json"
EARLIER_FILE = "earlier-answers.jsonl"  # of the run that this one resumes
UNKNOWN_SLOTS = 4
MOST_AT_ONCE = 256  # by default: each is a connection, and a host may allow only 1,024 files
REPLY_TOKENS = 1024
THINKING_TOKENS = 8192
FIRST_MISSES = 3
RESULT_BYTES = 7300  # of a reply's 8,000: the rest is for what bills, and for the next step
FIXED_BY_RESUME = ("suite", "limit", "output_tokens", "thinking")


def start(lab: Lab, instance_name: str, request: EvalRequest) -> str:
    """Returns the run's id. The run then goes on by itself."""
    snapshot = ready(lab, instance_name)
    instance, deployment, host = snapshot.instance, snapshot.deployment, lab.host(snapshot.instance)
    observed = measure.preflight(lab, snapshot)
    earlier: list[Marked] = []
    if request.resume:
        request, suite, earlier = _resume(lab, lab.runs.get(request.resume), request, deployment)
    else:
        whole = suites.load(request.suite, request.data_dir, lab.cache)
        suite = Suite(whole.name, whole.questions[: request.limit], whole.sha256)
    output_tokens = _reply_room(request, observed)
    slots = observed.slots or (deployment.settings.slots if deployment.settings else UNKNOWN_SLOTS)
    concurrency = request.concurrency or min(slots, MOST_AT_ONCE)
    # Those that failed before go last: they may well fail again, which would end the run early.
    asked = {each.question.id for each in earlier}
    to_ask = [question for question in suite.questions if question.id not in asked]
    to_ask += [each.question for each in earlier if each.mark == "errored"]
    job = AskJob(
        instance=instance.name,
        target=deployment.address.target(),
        body=engine_of(lab, deployment).dialect.body(
            deployment.served_model, temperature=0.0, fixed=False, thinking=request.thinking
        ),
        asks=[q.ask([bfcl.as_tool(q.function)] if q.function else []) for q in to_ask],
        output_tokens=output_tokens,
        concurrency=concurrency,
        timeout_s=request.timeout_s,
        wake_s=measure.longest_start_s(instance) if lab.services(instance) else 0.0,
        engine_folder=measure.engine_folder(lab, snapshot),
    )
    run = Run(
        id=new_id(),
        created_at=time.time(),
        kind="eval",
        instance=instance,
        deployment=deployment,
        workload=request.model_dump(mode="json")
        | {"concurrency": concurrency, "output_tokens": output_tokens, "resume": None},
        load_host={"label": host.label, **msgspec.to_builtins(host.ask(ReadFacts()))},
        findings=list(findings.about_data(suite.name, suite.sha256)),
    )
    files = {SUITE_FILE: msgspec.json.encode(suite)}
    if earlier:
        files[EARLIER_FILE] = msgspec.json.Encoder().encode_lines(each.answer for each in earlier)
    return measure.launch(lab, run, job, files)


def marks(lab: Lab, run: Run) -> dict[str, Mark]:
    """By question id, without the unanswered. From the copy here, which `runs.get` refreshes."""
    return {each.question.id: each.mark for each in _read(lab, run)[1]}


def result(
    lab: Lab, run: Run, row: RunRow, status: Status | None, unreachable: list[Finding]
) -> RunResult:
    request, calibration = EvalRequest.model_validate(run.workload), lab.runs.calibration(run)
    suite, marked = _read(lab, run)
    quality = tally(suite.name, suite.sha256, len(suite.questions), marked)
    resume = f"Finish it by giving resume={run.id!r} to run_quality_eval."
    found = [*unreachable, *findings.about_replies(marked, request), *run.findings]
    found += findings.about_dialect(calibration.refused_fields)
    if row.state != "running" and "tools_unsupported" not in {each.code for each in found}:
        found += findings.about_gaps(quality, marked, resume)
    shown = RunResult(
        **dict(row),
        levels=[],
        saturation_users=None,
        quality=quality,
        findings=one_of_each(found),
        observed=run.deployment.observed,
        method=Method(
            workload=request.model_dump(exclude_defaults=True),
            load_from=run.load_host["label"],
            round_trip_ms=None,
            wake_s=tidy(calibration.wake_s),
            prompts_sized_by=None,
            refused_fields=calibration.refused_fields,
            unmeasured_requests=calibration.requests,
            unmeasured_output_tokens=calibration.output_tokens,
        ),
        folder=str(lab.runs.folder(run).path),
    )
    # A failed run needs the room for its error and its engine's log.
    _page(
        shown, marked, 0, 0 if row.state == "failed" else FIRST_MISSES, misses.BRIEF, RESULT_BYTES
    )
    if row.state == "running":
        shown.progress = describe(status or Status())[0]
        shown.next_step = "The run goes on by itself. Wait for it with get_run."
    elif row.state == "done":
        shown.next_step = f"Read the score with any findings.{teardown_hint(lab, run)}"
    elif status and row.state == "cancelled":
        shown.next_step = f"Stopped because {status.cause}. The answers so far are kept."
    else:
        shown.error = "The run's process vanished: it was killed, or the host restarted."
        shown.next_step = f"The answers so far are kept. {resume}"
    return shown


def page_misses(lab: Lab, shown: RunResult, offset: int, limit: int | None) -> None:
    """Replace the misses in `shown` with as many as fit a tool's reply. One alone is uncut."""
    if shown.kind == "imported":  # it has no answers: only the misses that its file showed
        return
    most_chars = misses.WHOLE if limit == 1 else misses.BRIEF
    if after := _page(shown, _marked(lab, shown), offset, limit, most_chars, RESULT_BYTES):
        shown.next_step = f"{shown.next_step} For more misses, give get_run offset={after}."


def list_misses(lab: Lab, shown: RunResult, offset: int, limit: int, whole: bool) -> None:
    """The same for a terminal, which has room for any number."""
    most_chars = misses.WHOLE if whole else misses.BRIEF
    after = _page(shown, _marked(lab, shown), offset, limit, most_chars, math.inf)
    shown.next_step = f"The next page: --offset {after}" if after else None


def _marked(lab: Lab, shown: RunResult) -> list[Marked]:
    if shown.kind != "eval":
        raise _not_an_eval(shown.run)
    return _read(lab, lab.runs.get(shown.run))[1]


def _page(
    shown: RunResult,
    marked: list[Marked],
    offset: int,
    limit: int | None,
    most_chars: int,
    most_bytes: float,
) -> int | None:
    """Returns the offset of the next page, if there is one."""
    assert shown.quality
    missed = [each for each in marked if each.mark != "correct"]
    shown.quality.misses = []
    room_bytes = most_bytes - len(shown.model_dump_json().encode())
    page = misses.page(missed[offset:][:limit], most_chars, room_bytes)
    shown.quality.misses, shown.quality.misses_left_off = page, len(missed) - len(page)
    return offset + len(page) if offset + len(page) < len(missed) else None


def _not_an_eval(run_id: str) -> LabError:
    return LabError(f"Run {run_id} is not an eval made here.", "list_runs shows each run's kind.")


def _reply_room(request: EvalRequest, observed: Observed) -> int:
    """By default, half of a small context is left for the question."""
    if request.output_tokens is None:
        usual = THINKING_TOKENS if request.thinking else REPLY_TOKENS
        return min(usual, observed.context // 2) if observed.context else usual
    if observed.context and request.output_tokens >= observed.context:
        raise LabError(
            f"A reply of {request.output_tokens} tokens leaves no room for a question in a "
            f"context of {observed.context}.",
            "Lower output_tokens, or deploy with a larger context.",
        )
    return request.output_tokens


def _resume(
    lab: Lab, run: Run, request: EvalRequest, deployment: Deployment
) -> tuple[EvalRequest, Suite, list[Marked]]:
    anew = "Leave resume out to start a new eval."
    if run.kind != "eval":
        raise _not_an_eval(run.id)
    then, now = _what_answers(run.deployment), _what_answers(deployment)
    if changed := [name for name in now if then[name] != now[name]]:
        raise LabError(
            f"Run {run.id} asked a deployment that differs in its {', '.join(changed)}, and one "
            "score cannot mix the two.",
            anew,
        )
    first = EvalRequest.model_validate(run.workload)
    given = request.model_dump(exclude_defaults=True)
    for name in FIXED_BY_RESUME:
        if name in given and given[name] != getattr(first, name):
            raise LabError(f"Run {run.id} has {name}={getattr(first, name)!r}.", anew)
    with suppress(UnreachableError):  # its host is gone: go on from what was copied here
        job = JobView(lab, run.instance, run.folder)
        if (status := job.status()) and status.active:
            raise LabError(f"Run {run.id} is still going.", "Wait with get_run, or cancel_run.")
        job.save()
    return first.model_copy(update=given), *_read(lab, run)


def _what_answers(deployment: Deployment) -> dict[str, Any]:
    """Not its id: the same deployment on a new machine may finish what a lost one began."""
    observed, weights = deployment.observed or Observed(), deployment.weights
    return {
        "engine": deployment.engine,
        "version": (observed.version, observed.build),
        "model": deployment.model,
        "weights": weights and weights.model_dump(exclude={"path"}),
        "settings": deployment.settings,
        "context": observed.context,
        "address": None if deployment.settings else deployment.address.url,
    }


def _read(lab: Lab, run: Run) -> tuple[Suite, list[Marked]]:
    folder = lab.runs.folder(run)
    try:
        suite = msgspec.json.decode((folder.path / SUITE_FILE).read_bytes(), type=Suite)
        answers = read_answers(folder.path / EARLIER_FILE) + read_answers(folder.answers)
    except (OSError, msgspec.DecodeError) as error:
        raise LabError(
            f"The eval in {folder.path} is damaged: {error}.", "Restore it, or run it again."
        ) from error
    return suite, mark_all(suite.questions, answers)
