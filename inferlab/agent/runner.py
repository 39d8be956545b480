"""The life of a job's process, from its `job.json` to its final status."""

import errno
import fcntl
import traceback
from pathlib import Path

import msgspec

from .errors import LabError
from .folder import JobFolder, Reporter, State
from .jobs import AskJob, DeployJob, Job, LoadJob


def run_job(root: Path, name: str, host_lock: int) -> None:
    folder = JobFolder(root / name)
    reporter = Reporter(folder)

    def enter(state: State, cause: str | None = None, next_step: str = "") -> None:
        # Released first: whoever sees this state may start the next job at once.
        fcntl.flock(host_lock, fcntl.LOCK_UN)
        reporter.enter(state, cause, next_step)

    try:
        job: Job = msgspec.json.decode(folder.job.read_bytes(), type=Job)
        stopped: str | None
        if isinstance(job, DeployJob):
            from .deploy.supervisor import Supervisor

            stopped = Supervisor(job, folder, reporter).run(when_serving=lambda: enter("serving"))
        else:
            stopped = _send(job, root, folder, reporter)
    except Exception as error:
        failure = explain(error, folder)
        enter("failed", failure.cause, failure.next_step)
        if failure is not error:
            traceback.print_exc()
    else:
        enter("stopped" if stopped else "done", stopped)


def _send(job: AskJob | LoadJob, root: Path, folder: JobFolder, reporter: Reporter) -> str | None:
    from .stopping import run_until_stopped

    engine = root / job.engine_folder if job.engine_folder else None
    if isinstance(job, AskJob):
        from .ask import Asker

        return run_until_stopped(lambda: Asker(job, folder, reporter).run(), folder, engine)
    from .load.runner import Runner

    return run_until_stopped(lambda: Runner(job, folder, reporter, engine).run(), folder, engine)


def explain(error: Exception, folder: JobFolder) -> LabError:
    if isinstance(error, LabError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return LabError(
            f"The disk is full: {error.strerror}.",
            "Free some space, or point INFERLAB_CACHE and INFERLAB_HOME at a larger disk.",
        )
    return LabError(
        f"The agent failed: {type(error).__name__}: {error}.",
        f"The traceback is in {folder.agent_log}.",
    )
