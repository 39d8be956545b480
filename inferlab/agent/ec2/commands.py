"""Commands that only a machine of our own takes."""

import re
import subprocess
from pathlib import Path

from ..commands import Command, Stop, WhoHolds
from ..errors import LabError
from ..files import making, write_atomically
from ..folder import DEADLINE
from .layout import ARM

SCHEDULED = Path("/run/systemd/shutdown/scheduled")
LATEST_POWER_OFF_S = 90.0  # after the deadline: `shutdown` counts in whole minutes


class MoveDeadline(Command[float], frozen=True):
    """Returns the deadline as read back, once the system's own power-off has followed it."""

    instance_folder: str
    deadline: float

    def run(self, root: Path) -> float:
        path = root / self.instance_folder / DEADLINE
        with making(path):
            before = path.read_bytes()
            write_atomically(path, repr(self.deadline).encode())
            if (trouble := self._arm()) is None:
                return float(path.read_text())
            write_atomically(path, before)
            self._arm()  # in case it moved the power-off to some third time
        raise LabError(
            f"The machine's power-off did not move: {trouble}.",
            "Its old deadline holds. Try again, or call terminate_instance.",
        )

    def _arm(self) -> str | None:
        """Returns what went wrong."""
        try:
            armed = subprocess.run([ARM], capture_output=True, text=True)
            found = re.search(r"USEC=(\d+)", SCHEDULED.read_text())
        except OSError as error:
            return str(error)
        if found and -1 <= int(found[1]) / 1e6 - self.deadline <= LATEST_POWER_OFF_S:
            return None
        return armed.stderr.strip()[-200:] or "no reason"


class StopMeasuring(Command[None], frozen=True):
    """Stop a run that is under way, so that it saves its records."""

    reason: str

    def run(self, root: Path) -> None:
        if (holder := WhoHolds().run(root)) and not holder.deploying:
            Stop(holder.folder, self.reason).run(root)
