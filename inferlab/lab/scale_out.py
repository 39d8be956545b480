"""A scale-out test: raise a service's maximum, step the load, and put the maximum back."""

import time
import traceback
from contextlib import suppress

import msgspec

from inferlab.agent.commands import Start, Stop
from inferlab.agent.files import is_held, write_atomically
from inferlab.agent.folder import JobFolder, Reporter, Status
from inferlab.agent.jobs import LoadJob
from inferlab.agent.runner import explain
from inferlab.core.errors import LabError
from inferlab.core.nouns import Finding, Instance, Run
from inferlab.core.scale_out import ScaleOutTest
from inferlab.lab import measure, worker
from inferlab.lab.lab import Lab
from inferlab.lab.snapshots import look, ready, why_rollout_failed
from inferlab.lab.waiting import describe

POLL_S = 0.1
SLOWEST_CLOUD_POLL_S = 5.0
STOP_PATIENCE_S = 20.0
AFTERMATH_S = 120.0  # of a step, beyond a cold start


class Plan(msgspec.Struct):
    max_instances: int
    load: LoadJob


def start(lab: Lab, name: str, test: ScaleOutTest) -> str:
    """Returns the run's id. The test then goes on by itself."""
    lab.autoscaler(lab.instance(name))  # refuses any other
    with lab.changing(name):
        require_none(lab, lab.instance(name))
        snapshot = ready(lab, name)
        assert snapshot.instance.rental
        terms = snapshot.instance.rental.terms
        warm = max(1, terms["min_instances"])
        test.check(terms["min_instances"], terms["max_instances"])
        step_s = measure.longest_start_s(snapshot.instance)
        if seen_s := snapshot.deployment.startup.get("instance_start_to_probe_s"):
            # A TCP probe says nothing of how long the model takes.
            step_s = step_s if snapshot.instance.order.probe == "tcp" else seen_s + AFTERMATH_S
        workload = test.workload(terms["concurrency"] * warm, round(step_s))
        run, job = measure.prepare(lab, snapshot, workload)
        run.kind, run.max_instances = "scale_out", test.max_instances
        Driver(lab, run).launch(Plan(test.max_instances, job))
    return run.id


def require_none(lab: Lab, instance: Instance) -> None:
    """A change would spoil a test that is under way, and the test's end would undo it."""
    for driver in _drivers(lab, instance):
        driver.settle()
        if driver.active or driver.owes_restore:
            raise LabError(
                f"A scale-out test of {instance.name!r} has not put its maximum back yet.",
                f"See get_run(run={driver.run.id!r}), or stop it with cancel_run.",
            )


def settle(lab: Lab, instance: Instance) -> None:
    """Put back a maximum that a killed worker left raised."""
    for driver in _drivers(lab, instance):
        driver.settle()


class Driver:
    """A test's worker. Its folder is apart from the run's, whose processes end with the load."""

    def __init__(self, lab: Lab, run: Run) -> None:
        self._lab, self.run = lab, run
        self._folder = JobFolder(lab.home / "scale-outs" / run.id)
        self._former_maximum = self._folder.path / "former-maximum"

    @property
    def active(self) -> bool:
        return bool((status := self.status()) and status.active)

    @property
    def owes_restore(self) -> bool:
        return self._former_maximum.exists()

    def launch(self, plan: Plan) -> None:
        self._folder.path.mkdir(parents=True)
        write_atomically(self._folder.job, msgspec.json.encode(plan))
        self._lab.runs.add(self.run)
        worker.start(self._lab, "inferlab.lab.scale_out", self._folder, patience_s=1.0)

    def status(self) -> Status | None:
        if is_held(self._folder.alive) and not self._folder.status.exists():
            return Status()
        return self._folder.read_status() or self._lab.runs.folder(self.run).read_status()

    def stop(self, reason: str) -> None:
        """The worker is asked and never killed, because it has the maximum to put back."""
        if self.active:
            write_atomically(self._folder.stop, reason.encode())
        give_up = time.monotonic() + STOP_PATIENCE_S
        while self.active and time.monotonic() < give_up:
            time.sleep(POLL_S)

    def settle(self) -> list[Finding]:
        """Do what a worker that has gone left undone, or say that it is still undone."""
        if (status := self.status()) and status.active:
            return []
        try:
            if status and status.state == "lost":
                self._stop_load("its worker vanished")
            self._restore()
        except LabError as error:
            return [
                Finding(
                    code="scaling_not_restored",
                    summary=f"The maximum is still raised, so more GPUs can bill. {error.cause}",
                    evidence={},
                    next_step=f"{error.next_step} get_run tries again; terminate_instance ends it.",
                )
            ]
        return []

    def work(self) -> None:
        reporter = Reporter(self._folder)
        try:
            ending = self._test(reporter)
        except Exception as error:
            traceback.print_exc()
            failure = explain(error, self._folder)
            ending = Status("failed", cause=failure.cause, next_step=failure.next_step)
        reporter.stage("restore the scaling")
        with suppress(LabError):  # whoever reads the run tries again, and reports it
            self._stop_load(ending.cause or "the test ended")
            self._restore()
        reporter.enter(ending.state, ending.cause, ending.next_step)

    def _test(self, reporter: Reporter) -> Status:
        plan = msgspec.json.decode(self._folder.job.read_bytes(), type=Plan)
        reporter.stage("raise the maximum")
        with self._lab.changing(self.run.instance.name):
            if (instance := self._live_instance()) and instance.rental and not self._stopped():
                former = instance.rental.terms["max_instances"]
                write_atomically(self._former_maximum, str(former).encode())
                self._rescale(instance, plan.max_instances)
        reporter.stage("roll out")
        self._await_rollout()
        if stopped := self._stopped():
            return stopped
        if why := why_rollout_failed(ready(self._lab, self.run.instance.name)):
            cause = f"The maximum could not be raised, and the service is as it was. {why.cause}"
            return Status("failed", cause=cause, next_step=why.next_step)
        reporter.stage("load")
        self._lab.this_machine.ask(Start(self.run.folder, plan.load))
        while (status := self._lab.runs.folder(self.run).read_status()) and status.active:
            if stopped := self._stopped():
                return stopped
            reporter.progress(*describe(status))
            time.sleep(POLL_S)
        return status or Status("lost")

    def _await_rollout(self) -> None:
        pause_s, look_at = POLL_S, 0.0
        while not self._stopped() and (instance := self._live_instance()):
            if time.monotonic() >= look_at:
                snapshot = look(self._lab, instance)
                if snapshot.state != "installing" and not snapshot.unreachable:
                    return
                pause_s = min(1.3 * pause_s, SLOWEST_CLOUD_POLL_S)
                look_at = time.monotonic() + pause_s
            time.sleep(POLL_S)

    def _stopped(self) -> Status | None:
        reason = self._folder.stop_reason()
        if reason is None and self._live_instance() is None:
            reason = "its instance was terminated"
        return None if reason is None else Status("stopped", cause=reason)

    def _stop_load(self, reason: str) -> None:
        if is_held(self._lab.runs.folder(self.run).alive):
            self._lab.this_machine.ask(Stop(self.run.folder, reason))

    def _restore(self) -> None:
        if not self.owes_restore:
            return
        with self._lab.changing(self.run.instance.name):
            if self.owes_restore and (instance := self._live_instance()):
                self._rescale(instance, int(self._former_maximum.read_text()))
            self._former_maximum.unlink(missing_ok=True)

    def _rescale(self, instance: Instance, maximum: int) -> None:
        from inferlab.lab import services  # slow to load, and reading a run has no use for it

        assert instance.rental
        terms = instance.rental.terms
        # `copies` stays high until a change has been read back, whatever the terms say.
        if (terms["max_instances"], instance.rental.copies) != (maximum, maximum):
            services.rescale(self._lab, instance, min(terms["min_instances"], maximum), maximum)

    def _live_instance(self) -> Instance | None:
        instance = self._lab.ledger.with_id(self.run.instance.id)
        return instance if instance and instance.ended_at is None else None


def _drivers(lab: Lab, instance: Instance) -> list[Driver]:
    return [Driver(lab, run) for run in lab.runs.of(instance) if run.kind == "scale_out"]


if __name__ == "__main__":
    worker.main(lambda lab, folder: Driver(lab, lab.runs.get(folder.path.name)).work())
