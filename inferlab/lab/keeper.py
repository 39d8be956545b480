"""Watches cloud instances from this machine, and ends any that should have ended.

A service has no expiry of its own. A machine ends itself, so for it this is a second defence.
"""

import logging
import time

from inferlab.agent.folder import JobFolder
from inferlab.core.nouns import AT_DEADLINE, Instance
from inferlab.lab import worker
from inferlab.lab.lab import Lab

LEDGER_EVERY_S = 1.0
CLOUD_EVERY_S = 60.0
RETRY_S = 10.0
LINGER_S = 30.0  # so that a launch cannot slip in between its last look and its exit


def ensure(lab: Lab) -> None:
    if _rented(lab):
        worker.start(lab, "inferlab.lab.keeper", JobFolder(lab.home / "keeper"))


class Keeper:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._looked_at: dict[str, float] = {}
        self._failed_at: dict[str, float] = {}

    def run(self) -> None:
        needed_at = time.time()
        while time.time() < needed_at + LINGER_S and self._lab.home.exists():
            for instance in _rented(self._lab):
                needed_at = time.time()
                try:
                    self.tend(instance, needed_at)
                except Exception:  # the next round tries again, and the others still need it
                    logging.exception("%s could not be tended", instance.name)
            time.sleep(LEDGER_EVERY_S)

    def tend(self, instance: Instance, now: float) -> None:
        from inferlab.lab import snapshots, teardown

        cloud = self._lab.cloud(instance.provider)
        overdue = now >= (instance.deadline or 0) + cloud.ends_itself * cloud.overrun_s / 2
        since_s = now - self._looked_at.setdefault(instance.id, now)
        if since_s < (RETRY_S if overdue else CLOUD_EVERY_S):
            return
        self._looked_at[instance.id] = now
        snapshot = snapshots.look(self._lab, instance)
        if snapshot.state == "terminated":
            return
        if overdue:
            teardown.terminate(self._lab, instance.name, reason=AT_DEADLINE)
        elif snapshot.state != "failed":
            self._failed_at.pop(instance.id, None)
        elif now - self._failed_at.setdefault(instance.id, now) >= cloud.grace_s:
            teardown.terminate(self._lab, instance.name, reason="It was ended: it had no engine.")


def _rented(lab: Lab) -> list[Instance]:
    return [instance for instance in lab.ledger.live() if instance.rental]


if __name__ == "__main__":
    worker.main(lambda lab, _: Keeper(lab).run())
