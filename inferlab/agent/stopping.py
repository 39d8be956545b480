"""Runs a job that sends requests until it ends, is told to stop, or its engine is due to."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import uvloop

from .files import write_atomically
from .folder import JobFolder

POLL_S = 0.1
DEADLINE_MARGIN_S = 1.0


def run_until_stopped(
    start: Callable[[], Awaitable[None]], folder: JobFolder, engine_folder: Path | None
) -> str | None:
    """Returns why it was stopped, or None if it ran to its end."""

    async def watch() -> str | None:
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, write_atomically, folder.stop, b"its process was sent SIGTERM"
        )
        task = asyncio.ensure_future(start())
        while not (await asyncio.wait([task], timeout=POLL_S))[0]:
            if reason := folder.stop_reason() or _deadline_reason(engine_folder):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
                return reason
        task.result()
        return None

    return uvloop.run(watch())


def _deadline_reason(engine_folder: Path | None) -> str | None:
    """Stop just before our engine does, so that its planned end is not counted as failures."""
    if engine_folder:
        with suppress(OSError, ValueError):
            deadline = float(JobFolder(engine_folder).deadline.read_text())
            if time.time() > deadline - DEADLINE_MARGIN_S:
                return "the instance reached its deadline"
    return None
