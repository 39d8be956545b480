"""A study's time at one place: each variant is deployed, verified and measured in turn."""

import hashlib
import math
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeVar

from inferlab.agent.commands import WhoHolds
from inferlab.agent.files import acquire
from inferlab.agent.folder import Status
from inferlab.core.errors import LabError
from inferlab.core.nouns import FROM_OUTSIDE
from inferlab.core.orders import Order
from inferlab.core.quality import EvalRequest
from inferlab.core.results import RunResult
from inferlab.core.scale_out import ScaleOutTest
from inferlab.core.study import Booking, Place, Step, Variant
from inferlab.core.workload import CapacityWorkload, SweepWorkload
from inferlab.hosts.host import UnreachableError
from inferlab.lab import chat, evals, instances, keeper, measure, runs, scale_out, teardown
from inferlab.lab.waiting import Wait

if TYPE_CHECKING:
    from inferlab.lab.studies.conductor import Conductor

T = TypeVar("T")

POLL_S = 0.25
# Where nothing is rented, an engine's deadline is kept this far ahead, so it ends if we are killed.
LEASE_MINUTES = 30.0
SILENCE_PAST_DEADLINE_S = 300.0
LEAST_HEALTH_PATIENCE_S = 60.0
TEARDOWN_PATIENCE_S = 120.0
TEARDOWN_PAUSES_S = (0, 2, 10)
LONGEST_ERROR = 400


class Halt(BaseException):
    """Ends the whole study, past everything that handles one variant's failure."""

    def __init__(self, ending: Status) -> None:
        self.ending = ending


class Visit:
    def __init__(self, conductor: "Conductor", place: Place, booking: Booking) -> None:
        self._conductor, self._place, self._booking = conductor, place, booking
        self._lab, self._record = conductor.lab, conductor.record
        self._name = self._record.instance_name(place.name)
        self._variants = {variant.name: variant for variant in self._record.study.at(place)}
        self._steps = [step for step in self._record.steps if step.variant in self._variants]
        self._renewed_at = -math.inf  # after a kill, little of the lease may be left
        self._closed = False
        # What ended before this worker began, or by its own hand, is no wish that it stop.
        self._accounted_for = {i.id for i in self._lab.ledger.all_named(self._name) if i.ended_at}

    def run(self) -> None:
        with self._host_to_ourselves():
            for (name, _), steps in groupby(self._steps, lambda s: (s.variant, s.round)):
                self._take_turn(self._variants[name], list(steps))
            self.close()
            self._await_its_end()

    def close(self) -> None:
        """What cannot be ended keeps its own reservation and deadline, and the audit lists it."""
        if self._closed:
            return
        self._closed = True
        for pause_s in TEARDOWN_PAUSES_S:
            time.sleep(pause_s)
            try:
                self._end_instance()
                break
            except Exception:
                traceback.print_exc()
        with suppress(LabError):
            self._lab.ledger.release(self._name)

    def _end_instance(self) -> None:
        if (instance := self._lab.ledger.named(self._name)) and not instance.ended_at:
            self._accounted_for.add(instance.id)
            with suppress(OSError):
                self._conductor.reporter.stage(f"{self._place.name}: tear down")
            ended = teardown.end(self._lab, instance, "Its study ended it.")
            if ended.state == "failed":
                raise LabError(ended.summary, ended.next_step or "")

    def _await_its_end(self) -> None:
        """The keeper goes on trying, and nothing more is rented until it succeeds."""
        while (last := self._lab.ledger.named(self._name)) and last.rental and not last.ended_at:
            if time.time() > last.latest_deadline + SILENCE_PAST_DEADLINE_S:
                cause = (
                    f"The end of {self._name!r} was never confirmed, so the study went no further."
                )
                raise Halt(Status("failed", cause=cause))
            keeper.ensure(self._lab)
            self._tick("waiting for the cloud to confirm its end", None)
            time.sleep(1)

    def _halt_if_it_was_ended(self) -> None:
        """Whoever terminates a study's instance wants the bill to stop, not another machine."""
        if (last := self._lab.ledger.named(self._name)) and last.id not in self._accounted_for:
            reason = last.end_reason or (last.rental and last.rental.ending) or ""
            if reason == teardown.ASKED or FROM_OUTSIDE in reason:
                raise Halt(Status("stopped", cause="its instance was terminated"))

    def _take_turn(self, variant: Variant, steps: list[Step]) -> None:
        for step in steps:
            if step.state == "running":
                self._pick_up(step)
        if not (steps := [step for step in steps if step.state == "pending"]):
            return
        try:
            self._deploy(variant)
            self._verify(variant)
        except LabError as error:
            for step in self._steps:  # its later rounds would only fail again
                if step.variant == variant.name and step.state == "pending":
                    self._end(step, error)
            return
        for step in steps:
            try:
                self._measure(step)
            except LabError as error:
                self._end(step, error)

    def _pick_up(self, step: Step) -> None:
        """After a kill. A run that outlived the worker counts, and one that did not is repeated."""
        known = {each.run for each in self._record.steps}
        for instance in self._lab.ledger.all_named(self._name):
            for run in self._lab.runs.of(instance):
                if run.id not in known and run.created_at >= (step.begun_at or math.inf):
                    step.run = run.id  # it was started, and the worker died before it could note it
        step.state = "pending"
        with suppress(LabError):
            self._announce(step)
            if step.run and not _failure(runs.get(self._lab, self._wait(), step.run)):
                self._end(step)

    def _deploy(self, variant: Variant) -> None:
        self._conductor.reporter.stage(f"{variant.name}: deploy")
        self._tick("checking", None)
        inherited = (earlier := self._lab.ledger.named(self._name)) and not earlier.ended_at
        try:
            self._install(variant)
        except LabError as error:
            if not self._booking.worst_case_usd:
                raise
            live = instances.live_snapshot(self._lab, self._name)
            self._halt_if_it_was_ended()
            lost = live is None or live.unusable or isinstance(error, UnreachableError)
            if inherited and lost:  # it was already dying, as a spot machine is for two minutes
                self._end_instance()
            elif not (live and live.instance.rental and not live.instance.rental.launched):
                raise
            self._install(variant)  # on a new machine, or by the launch whose reply was lost

    def _install(self, variant: Variant) -> None:
        self._when_the_host_is_free(lambda: self._start(variant))
        shown = instances.progress(self._lab, self._wait(), self._name)
        if shown.state != "ready":
            cure = shown.findings[0].next_step if shown.findings else ""
            last_line = (shown.log_tail or "").rpartition("\n")[2]
            raise LabError(
                shown.error or self._why_it_ended(),
                cure or (last_line and f"Its log ends: {last_line}"),
            )

    def _start(self, variant: Variant) -> None:
        lab, place = self._lab, self._place
        what: dict[str, Any] = variant.model_dump(include={"engine", "model", "skip_fit_check"})
        what["settings"] = variant.settings
        live = instances.live_snapshot(lab, self._name)
        self._halt_if_it_was_ended()
        if live and live.instance.rental and not live.instance.rental.launched:
            if any(
                getattr(live.deployment, key) != what[key]
                for key in ("engine", "model", "settings")
            ):
                self._end_instance()  # the launch of a variant that has failed
        elif live:
            instances.deploy(lab, Wait(0), self._name, **what)
            return
        instances.create(
            lab,
            Wait(0),
            name=self._name,
            provider=place.provider,
            host=place.host,
            usd_per_hour=place.usd_per_hour,
            order=Order(**self._booking.order),
            ttl_minutes=self._lifetime_minutes(),
            **what,
        )

    def _lifetime_minutes(self) -> float | None:
        """A machine that replaces a reclaimed one gets only what is left of the reservation."""
        booking = self._booking
        if not (booking.ttl_minutes and booking.most_usd_per_hour):
            return LEASE_MINUTES
        if instances.live_snapshot(self._lab, self._name):
            return None  # a launch that was cut short has its lifetime already
        left_usd = self._lab.ledger.held_usd(self._name) - booking.rollouts_usd
        hours = left_usd / booking.most_usd_per_hour
        minutes = math.floor(hours * 60 - self._lab.cloud(booking.provider).overrun_s / 60)
        if minutes < 1:
            raise LabError(
                f"The ${booking.worst_case_usd:,.2f} reserved for {booking.place} is used up.",
                "Give that place a longer ttl_minutes.",
            )
        return min(booking.ttl_minutes, minutes)

    def _verify(self, variant: Variant) -> None:
        self._conductor.reporter.stage(f"{variant.name}: verify")
        patience_s = measure.longest_start_s(self._lab.instance(self._name))
        give_up = time.monotonic() + max(patience_s, LEAST_HEALTH_PATIENCE_S)
        check = partial(chat.verify, self._lab, self._name)
        while not (health := self._when_the_host_is_free(check)).ok:
            # Behind a TCP probe, a service is called ready long before it has its model.
            loading = health.findings[0].evidence.get("failure") == "timeout"
            if not loading or time.monotonic() > give_up:
                raise LabError(health.summary, health.next_step or "")
            self._tick("no reply yet", None)

    def _measure(self, step: Step) -> None:
        self._announce(step)
        self._tick("starting", None)
        instances.progress(self._lab, self._wait(), self._name)  # a service may be rolling out
        cut_short, step.run = step.run, None
        step.state, step.begun_at = "running", time.time()
        self._conductor.save()
        step.run = self._when_the_host_is_free(lambda: self._start_run(step, cut_short))
        self._conductor.save()
        self._end(step, _failure(runs.get(self._lab, self._wait(), step.run)))

    def _start_run(self, step: Step, cut_short: str | None) -> str:
        (each,) = (m for m in self._record.study.measurements if m.name == step.measurement)
        match request := each.request:
            case EvalRequest():
                resumed = request.model_copy(update={"resume": cut_short})
                return evals.start(self._lab, self._name, resumed)
            case ScaleOutTest():
                return scale_out.start(self._lab, self._name, request)
        assert isinstance(request, SweepWorkload | CapacityWorkload)
        return measure.start(self._lab, self._name, request)

    def _end(self, step: Step, error: LabError | None = None) -> None:
        if error:
            # A teardown stops the run first, and only then records the instance's end.
            with suppress(LabError), self._lab.changing(self._name, patience_s=TEARDOWN_PATIENCE_S):
                self._halt_if_it_was_ended()
        step.state = "failed" if error else "done"
        step.error = str(error)[:LONGEST_ERROR] if error else None
        self._conductor.save()

    def _announce(self, step: Step) -> None:
        steps = self._record.steps
        number = next(n for n, each in enumerate(steps, 1) if each is step)
        self._conductor.reporter.stage(f"{step.variant}, run {number} of {len(steps)}")

    def _why_it_ended(self) -> str:
        return self._lab.instance(self._name).end_reason or "It never became ready."

    def _when_the_host_is_free(self, action: Callable[[], T]) -> T:
        while True:
            try:
                return action()
            except LabError:
                if not self._holder():
                    raise
            while holder := self._holder():
                self._tick(f"waiting for the host, which {holder!r} has", None)
                time.sleep(POLL_S)

    def _holder(self) -> str | None:
        lab = self._lab
        with suppress(LabError):
            if live := instances.live_snapshot(lab, self._name):
                host = lab.host(live.instance)
            elif self._booking.provider not in lab.clouds:
                host = lab.machine(self._place.provider, self._place.host)
            else:
                return None
            if holder := host.ask(WhoHolds()):
                return holder.instance
        return None

    @contextmanager
    def _host_to_ourselves(self) -> Iterator[None]:
        """Two studies that took turns on a host would keep two engines in its memory."""
        host = self._name if self._booking.worst_case_usd else self._place.host or ""
        path = self._lab.home / "locks" / f"study-{hashlib.sha256(host.encode()).hexdigest()[:16]}"
        while (lock := acquire(path, POLL_S)) is None:
            self._tick("waiting for another study to leave the host", None)
        try:
            yield
        finally:
            os.close(lock)

    def _wait(self) -> Wait:
        return Wait(math.inf, self._watch)

    def _watch(self, doing: str, fraction: float | None) -> None:
        self._tick(doing, fraction)
        deadline = self._lab.instance(self._name).deadline or math.inf
        if time.time() > deadline + SILENCE_PAST_DEADLINE_S:
            raise LabError(
                "Its deadline passed with no word from its host.", "See audit_billables."
            )

    def _tick(self, doing: str, fraction: float | None) -> None:
        self._conductor.heed()
        self._halt_if_it_was_ended()
        self._conductor.reporter.progress(doing, fraction)
        due = time.monotonic() > self._renewed_at + LEASE_MINUTES * 60 / 10
        if due and not self._booking.ttl_minutes:
            self._renewed_at = time.monotonic()
            with suppress(LabError):  # there may be no instance yet, or no word from it
                instances.update(self._lab, self._name, LEASE_MINUTES)


def _failure(run: RunResult) -> LabError | None:
    if run.state != "done":
        return LabError(run.error or run.next_step or f"Its run ended as {run.state}.")
    if run.kind == "sweep" and all(level.failed == level.requests for level in run.levels):
        return LabError(f"Every request of run {run.run} failed.", "get_run says why.")
    return None
