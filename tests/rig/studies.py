"""Watching a study from outside, and killing its worker."""

import os
import signal

from inferlab.agent import processes
from inferlab.agent.files import is_held
from inferlab.store.studies import StudyStore
from tests.rig.assistant import eventually


def stored(home, study_id):
    return StudyStore(home).get(study_id)


def workers(home, study_id):
    return processes.marked(StudyStore(home).folder(study_id).path)


async def kill_worker(home, study_id):
    for process in workers(home, study_id):
        os.kill(process.pid, signal.SIGKILL)
    await eventually(lambda: not is_held(StudyStore(home).folder(study_id).alive))


async def finished(assistant, study_id):
    result = await assistant.get_run(run=study_id, wait_s=400)
    assert result.state != "running", result
    return result
