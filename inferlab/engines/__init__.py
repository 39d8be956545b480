"""The engines that inferlab knows. A new one is one file, and one entry here."""

from inferlab.agent.jobs import OUTPUT_TOKENS
from inferlab.core.errors import unknown
from inferlab.engines.engine import (
    TEMPLATE_THINKING_OFF,
    TEMPLATE_THINKING_ON,
    Dialect,
    Engine,
    Replies,
)
from inferlab.engines.llama_cpp import LLAMA_CPP
from inferlab.engines.ollama import OLLAMA
from inferlab.engines.sglang import SGLANG
from inferlab.engines.transformers import TRANSFORMERS
from inferlab.engines.vllm import VLLM

GENERIC = Engine(
    name="openai-compatible",
    # Every known spelling. The agent drops what the server refuses, and checks what comes back.
    dialect=Dialect(
        fixed_length={"ignore_eos": True, "min_tokens": OUTPUT_TOKENS},
        thinking_off={**TEMPLATE_THINKING_OFF, "reasoning_effort": "none"},
        thinking_on=TEMPLATE_THINKING_ON,
    ),
    slots_setting="the server's limit on parallel requests",
)
# In the order in which they are tried on an unknown server.
ENGINES = {e.name: e for e in (LLAMA_CPP, VLLM, SGLANG, OLLAMA, TRANSFORMERS, GENERIC)}


def engine_named(name: str) -> Engine:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    return ENGINES[name]


def detect(replies: Replies) -> Engine:
    return next((engine for engine in ENGINES.values() if engine.recognises(replies)), GENERIC)
