"""What else happens during a trial: to the machine, and inside the engine."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterable

import psutil

from ..records import GAUGES
from ..wire.client import call
from ..wire.route import Route

GAUGE_EVERY_S = 1.0
METRICS_TIMEOUT_S = 3.0
IDLE_SAMPLE_S = 0.25


class CpuWatch:
    """The share of this machine's CPU that neither this process nor the engine uses."""

    def __init__(self, engine_pids: Callable[[], Iterable[int]] = tuple) -> None:
        self._engine_pids = engine_pids
        self._start = self._read()

    def others_share(self) -> float | None:
        total, others = (now - then for now, then in zip(self._read(), self._start, strict=True))
        return min(1.0, max(0.0, others / total)) if total >= IDLE_SAMPLE_S / 2 else None

    def _read(self) -> tuple[float, float]:
        ours = time.process_time()
        for pid in self._engine_pids():
            with contextlib.suppress(psutil.Error):
                ours += sum(psutil.Process(pid).cpu_times()[:2])
        times = psutil.cpu_times()._asdict()
        total = sum(seconds for kind, seconds in times.items() if not kind.startswith("guest"))
        return total, total - times["idle"] - times.get("iowait", 0.0) - ours


async def idle_cpu_share() -> float | None:
    """For an engine whose processes we cannot tell from the rest: look while it has no work."""
    watch = CpuWatch()
    await asyncio.sleep(IDLE_SAMPLE_S)
    return watch.others_share()


class EngineWatch:
    """The engine's own /metrics: how its counters moved, and how high its gauges went."""

    def __init__(self, route: Route, names: dict[str, str]) -> None:
        self._route = route
        self._names = names
        self._before: dict[str, float] = {}
        self._peaks: dict[str, float] = {}

    async def start(self) -> None:
        self._before = await self._read() if self._names else {}

    async def run(self) -> None:
        pause_s = GAUGE_EVERY_S / 8  # soon at first, so that a short trial is seen too
        while self._before:
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, GAUGE_EVERY_S)
            for name, value in (await self._read()).items():
                if name in GAUGES:
                    self._peaks[name] = max(value, self._peaks.get(name, 0.0))

    async def finish(self) -> dict[str, float]:
        after = await self._read() if self._before else {}
        changes = {
            name: after[name] - before
            for name, before in self._before.items()
            if name not in GAUGES and after.get(name, -1.0) >= before  # a restart resets them
        }
        return changes | self._peaks

    async def _read(self) -> dict[str, float]:
        reply = await call(self._route, "/metrics", timeout_s=METRICS_TIMEOUT_S)
        return read_metrics(reply.text, self._names) if reply.status == 200 else {}


def read_metrics(text: str, names: dict[str, str]) -> dict[str, float]:
    """Each named metric, summed over its labels."""
    from prometheus_client.parser import text_string_to_metric_families

    ours = {theirs: name for name, theirs in names.items()}
    totals: dict[str, float] = {}
    # Parsing all of vLLM's page would stall the loop for tens of milliseconds.
    for line in text.splitlines():
        if line.startswith(tuple(ours)):
            with contextlib.suppress(ValueError, IndexError):
                (family,) = text_string_to_metric_families(line)
                sample = family.samples[0]
                if (name := ours.get(sample.name)) and math.isfinite(sample.value):
                    totals[name] = totals.get(name, 0.0) + sample.value
    return totals
