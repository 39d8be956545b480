"""Tools that check a deployment before it is measured."""

from inferlab.core.results import Health, Reply
from inferlab.core.workload import Question
from inferlab.lab import chat

from .toolset import Call, InstanceName, Toolset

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
