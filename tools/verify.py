"""Tools that check a deployment before it is measured."""

from inferlab.core.gpu_checks import ArchCheck, PatchCheck
from inferlab.core.results import Health, Reply
from inferlab.core.workload import Question
from inferlab.lab import chat, gpu_checks

from .arguments import InstanceName
from .toolset import Call, Toolset

tools = Toolset()


@tools(idempotent=True, open_world=True)
def verify_model_health(call: Call, instance: InstanceName) -> Health:
    """Check that the model gives a real chat reply, not an empty or looping one, and show the
    settings that the engine really applied. Call it before measuring."""
    return chat.verify(call.lab, instance)


@tools(open_world=True)
def query_model(call: Call, instance: InstanceName, question: Question) -> Reply:
    """Send one prompt and get the reply with its timings. For speeds, use run_concurrency_sweep."""
    return chat.query(call.lab, instance, question)


@tools(idempotent=True, open_world=True)
def verify_gpu_arch(call: Call, instance: InstanceName) -> ArchCheck:
    """Check that the build has kernels for the GPU, and run a float16 matmul in its own runtime.
    Works on a failed deployment too."""
    return gpu_checks.verify_gpu_arch(call.lab, instance)


@tools(idempotent=True, open_world=True)
def verify_patch(call: Call, instance: InstanceName) -> PatchCheck:
    """After needs_patch: check the image, the module's behaviour, and what is running."""
    return gpu_checks.verify_patch(call.lab, instance)
