"""The cloud-side stop: a Cloud Task that deletes a service at its deadline, laptop on or off."""

import hashlib
import time
from datetime import UTC, datetime
from math import ceil
from typing import Any

from inferlab.core.errors import LabError
from inferlab.providers.cloudrun.errors import GoogleError
from inferlab.providers.cloudrun.project import SCOPES, Project

API = "https://cloudtasks.googleapis.com/v2"
QUEUE = "inferlab"
FURTHEST_DAYS = 30  # that Cloud Tasks schedules
MOST_NAMES = 8
# A refused delete is tried again for about a day.
_RETRIES = {"maxAttempts": 100, "minBackoff": "10s", "maxBackoff": "900s"}


def arm(project: Project, service_id: str, deadline: float) -> str:
    """Returns the task's name, once it has been read back."""
    if not (account := project.config.stop_account):
        raise LabError("No account is set up to delete a service at its deadline.", _cure(project))
    if deadline > time.time() + FURTHEST_DAYS * 86400:
        raise LabError(
            f"A cloud-side stop can be at most {FURTHEST_DAYS} days away.",
            "Choose a shorter lifetime.",
        )
    check_queue(project)
    due = datetime.fromtimestamp(ceil(deadline), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    request = {
        "httpMethod": "DELETE",
        "url": f"https://run.googleapis.com/v2/{project.location}/services/{service_id}",
        "oauthToken": {"serviceAccountEmail": account, "scope": SCOPES[0]},
    }
    # A deleted task's name stays taken for hours, and a deadline can return to an earlier value.
    for attempt in range(MOST_NAMES):
        digest = hashlib.sha256(f"{service_id} {due} {account} {attempt}".encode()).hexdigest()
        name = f"{_queue(project)}/tasks/{digest[:12]}-{service_id}"
        task = {"name": name, "scheduleTime": due, "httpRequest": request}
        created = _create(project, "schedule the stop", f"{_queue(project)}/tasks", {"task": task})
        if _read(project, "read the stop back", name):
            return name
        if created:
            break
    raise LabError(f"The stop of {service_id} did not read back.", "Repeat the call.")


def fault(project: Project, task_name: str | None) -> LabError | None:
    """Why this stop cannot be counted on, if so."""
    again = "inferlab arms one within a minute, while this computer is on."
    if task_name is None:
        cure = again if project.config.stop_account else _cure(project)
        return LabError("It has no cloud-side stop.", cure)
    try:
        check_queue(project)
        found = _read(project, "read the stop back", task_name)
    except LabError as error:
        return error
    return None if found else LabError("Its cloud-side stop has been removed.", again)


def disarm(project: Project, task_name: str) -> None:
    try:
        project.request("cancel the stop", "DELETE", f"{API}/{task_name}")
    except GoogleError as error:
        if error.kind != "not_found":
            raise


def make_queue(project: Project) -> bool:
    """Whether it is new."""
    if _read(project, "read the queue", _queue(project)):
        return False
    queue = {"name": _queue(project), "retryConfig": _RETRIES}
    return _create(project, "create the queue", f"{project.location}/queues", queue)


def check_queue(project: Project) -> None:
    if (queue := _read(project, "read the queue", _queue(project))) is None:
        raise LabError(f"There is no queue for stops in {project.region}.", _cure(project))
    if queue.get("state") in ("PAUSED", "DISABLED"):  # it would take tasks, and never run them
        raise LabError(
            f"The queue for stops in {project.region} is {queue['state'].lower()}.",
            f"Run `gcloud tasks queues resume {QUEUE} --location {project.region} "
            f"--project {project.id}`.",
        )


def _create(project: Project, action: str, collection: str, body: dict[str, Any]) -> bool:
    """False if its name is taken."""
    try:
        project.request(action, "POST", f"{API}/{collection}", json=body)
    except GoogleError as error:
        if error.kind != "conflict":
            raise
        return False
    return True


def _read(project: Project, action: str, name: str) -> dict[str, Any] | None:
    try:
        return project.request(action, "GET", f"{API}/{name}")
    except GoogleError as error:
        if error.kind != "not_found":
            raise
        return None


def _queue(project: Project) -> str:
    return f"{project.location}/queues/{QUEUE}"


def _cure(project: Project) -> str:
    account = project.config.stop_account or "EMAIL"
    return (
        f"The user can run `inferlab setup gcp --region {project.region} --stop-account {account}`."
    )
