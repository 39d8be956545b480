"""Downloads that resume, and are checked before they count as done."""

import hashlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import httpx

from ..errors import LabError
from ..files import making
from ..jobs import Fetch
from ..secrets import lookup

Progress = Callable[[str, float | None], None]

FRUITLESS_ATTEMPTS = 3
RETRY_PAUSE_S = 1.0
STALL_TIMEOUT_S = 300.0  # a mirror may fetch the whole file before it answers
CURES = {
    401: "Set HF_TOKEN to a token that may read this model.",
    403: "Accept the model's terms on its page, and set HF_TOKEN.",
    404: "Check the model's name.",
    429: "Wait, or set HF_TOKEN for a higher rate limit.",
}
TRY_AGAIN = "Try again: the download resumes where it stopped."


def fetch(step: Fetch, progress: Progress) -> None:
    path = Path(step.path)
    part = path.with_name(f"{path.name}.part")
    with making(path):
        if path.exists():
            return
        part.touch()
        require_space(path.parent, step.size - part.stat().st_size, path.name)
        fruitless = 0
        while (before := part.stat().st_size) < step.size:
            try:
                _continue(step, part, progress)
                problem = "the server sent less than the file holds"
            except httpx.HTTPError as error:
                problem = str(error) or type(error).__name__
            if part.stat().st_size <= before:
                fruitless += 1
                if fruitless == FRUITLESS_ATTEMPTS:
                    raise LabError(f"The download of {path.name} failed: {problem}.", TRY_AGAIN)
                time.sleep(RETRY_PAUSE_S)
        if part.stat().st_size != step.size or (step.sha256 and _sha256(part) != step.sha256):
            part.unlink()
            raise LabError(
                f"The download of {path.name} does not match its published checksum or size.",
                "It was deleted. Try again.",
            )
        part.replace(path)


def require_space(folder: Path, needed_bytes: int, what: str) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if needed_bytes > free_bytes:
        raise LabError(
            f"The disk is too full: {what} needs {needed_bytes / 1e9:.2f} GB, and {folder} has "
            f"{free_bytes / 1e9:.2f} GB of space free.",
            "Free some space, or point INFERLAB_CACHE at a larger disk.",
        )


def _continue(step: Fetch, part: Path, progress: Progress) -> None:
    name = Path(step.path).name
    headers = {"accept-encoding": "identity"}
    if have := part.stat().st_size:
        headers["range"] = f"bytes={have}-"
    if step.token and (token := lookup(step.token)):
        headers["authorization"] = f"Bearer {token}"  # httpx drops it on a redirect to a CDN
    with httpx.stream(
        "GET", step.url, headers=headers, follow_redirects=True, timeout=STALL_TIMEOUT_S
    ) as reply:
        problem = f"HTTP {reply.status_code}"
        if cure := CURES.get(reply.status_code):
            raise LabError(f"The download of {name} failed: {problem}.", cure)
        if not reply.is_success:
            raise httpx.HTTPError(problem)  # not raise_for_status: it quotes the signed URL
        with part.open("ab" if reply.status_code == 206 else "wb") as file:
            for piece in reply.iter_bytes():
                file.write(piece)
                progress(f"{name}, {step.size / 1e6:,.0f} MB", file.tell() / step.size)
                if file.tell() > step.size:
                    return


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(2**20):
            digest.update(piece)
    return digest.hexdigest()
