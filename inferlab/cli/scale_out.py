"""`inferlab scale-out`, and how a run shows what its platform recorded."""

from typing import Annotated

from typer import Argument

from inferlab.cli.runner import Detach, command, follow
from inferlab.core.platform import ScaleOut
from inferlab.core.results import Result, RunResult
from inferlab.core.scale_out import ScaleOutTest
from inferlab.lab import scale_out
from inferlab.lab.lab import Lab


@command("scale-out")
def run_test(
    lab: Lab,
    name: Annotated[str, Argument(help="The instance's name.")],
    test: ScaleOutTest,
    detach: Detach = False,
) -> Result:
    """Load a Cloud Run service past one instance, and price the scale-out. This bills more GPUs.
    Ctrl-C cancels, and restores the scaling."""
    return follow(lab, scale_out.start(lab, name, test), detach)


def show_wake(wake_s: float | None) -> None:
    from inferlab.cli.render import cell, prose

    if wake_s is not None:
        prose(f"Waking the service took {cell(wake_s)} s, which is in no figure.")


def show_platform(result: RunResult) -> None:
    from inferlab.cli.render import cell, prose

    show_wake(result.method.wake_s)
    if platform := result.platform:
        prose(
            f"Platform ({platform.state}): GPU utilisation {cell(platform.gpu_utilisation)}, GPU "
            f"memory {cell(platform.gpu_memory_mib)} MiB, most instances "
            f"{cell(platform.most_instances)}, start-up {cell(platform.startup_latency_s)} s. "
            f"{platform.note or ''}"
        )
        for start in platform.starts or ():
            prose(f"An instance started at {start.started_at}: {cell(start.reason)}", indent="  ")
    if result.scale_out:
        _show_timeline(result.scale_out)


def _show_timeline(timeline: ScaleOut) -> None:
    from inferlab.cli.render import prose, table

    prose(timeline.summary, "bold")
    if timeline.instances:
        times = ["started s", "probe s", "asked s", "answered s", "idle s", "idle $"]
        rows = [[*dict(instance).values()] for instance in timeline.instances]
        table(["instance", "reason", *times], rows, left=2)
    if timeline.phases:
        ttfts = [f"TTFT ms\n{which}" for which in ("p50", "p95", "max")]
        rows = [[*dict(phase).values()] for phase in timeline.phases]
        table(["", "from s", "to s", "sent", "failed", *ttfts], rows)
    if timeline.strategies:
        rows = [
            [s.name, s.summary, s.usd_per_month, s.usd_per_scale_out] for s in timeline.strategies
        ]
        table(["strategy", "", "$ a\nmonth", "$ a\nscale-out"], rows, left=2)
