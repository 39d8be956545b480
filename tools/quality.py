"""The tool that checks whether a model still answers correctly."""

from inferlab.core.quality import EvalRequest
from inferlab.core.results import RunResult
from inferlab.lab import evals, runs

from .arguments import DEFAULT_WAIT_S, InstanceName, WaitSeconds
from .toolset import Call, Toolset

tools = Toolset()


@tools(open_world=True)
def run_quality_eval(
    call: Call, instance: InstanceName, request: EvalRequest, wait_s: WaitSeconds = DEFAULT_WAIT_S
) -> RunResult:
    """Score a model's answers: maths, tool calls, or your own. get_run waits, and pages misses."""
    wait = call.wait(wait_s)
    return runs.get(call.lab, wait, evals.start(call.lab, instance, request))
