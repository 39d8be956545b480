"""A study's worker. It saves after every step, so another can carry on if it is killed."""

import time
import traceback
from contextlib import suppress

from inferlab.agent.folder import JobFolder, Reporter, Status
from inferlab.agent.runner import explain
from inferlab.core.errors import LabError
from inferlab.lab import worker
from inferlab.lab.lab import Lab
from inferlab.lab.studies.conclusion import conclude
from inferlab.lab.studies.tenancy import Halt
from inferlab.lab.studies.visit import Visit
from inferlab.store.studies import StudyStore

CHECK_EVERY_S = 2.0
NOTHING_MEASURED = Status(
    "failed", cause="No variant could be measured.", next_step="Each says why."
)


class Conductor:
    def __init__(self, lab: Lab, folder: JobFolder) -> None:
        self.lab, self._folder, self._store = lab, folder, StudyStore(lab.home)
        self.record = self._store.get(folder.path.name)
        self.reporter = Reporter(folder)
        self._checked_at = 0.0

    def work(self) -> None:
        self.reporter.stage("start")
        visits = [
            Visit(self, place, booking)
            for place, booking in zip(self.record.study.places, self.record.bookings, strict=True)
        ]
        try:
            for visit in visits:
                visit.run()
            ending = Status("done") if self.record.runs else NOTHING_MEASURED
        except Halt as halt:
            ending = halt.ending
        except Exception as error:
            traceback.print_exc()
            failure = explain(error, self._folder)
            ending = Status("failed", cause=failure.cause, next_step=failure.next_step)
        for visit in visits:  # before anything is written, which a full disk would refuse
            visit.tenancy.close()
        for step in self.record.steps:
            step.state = "cancelled" if step.state in ("pending", "running") else step.state
        self.save()
        self.reporter.stage("compare, report and audit")
        self.record.conclusion = conclude(self.lab, self.record)
        self.save()
        self.reporter.enter(ending.state, ending.cause, ending.next_step)

    def save(self) -> None:
        self._store.save(self.record)

    def heed(self) -> None:
        """Halts if the study was cancelled, or the user has cut the budget below it."""
        if (reason := self._folder.stop_reason()) is not None:
            raise Halt(Status("stopped", cause=reason))
        if time.monotonic() < self._checked_at + CHECK_EVERY_S:
            return
        self._checked_at = time.monotonic()
        if not any(booking.worst_case_usd for booking in self.record.bookings):
            return
        with suppress(LabError):  # config.toml may be half written
            committed_usd = self.lab.ledger.spending().committed_usd
            if committed_usd > (budget_usd := self.lab.config.budget_usd) + 0.005:
                cause = f"The budget is ${budget_usd:,.2f}, and ${committed_usd:,.2f} is committed."
                raise Halt(Status("failed", cause=cause, next_step="Only the user can raise it."))


if __name__ == "__main__":
    worker.main(lambda lab, folder: Conductor(lab, folder).work())
