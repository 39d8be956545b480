"""vLLM."""

from inferlab.agent.jobs import Tokenizer
from inferlab.core.nouns import Observed
from inferlab.engines.engine import (
    TEMPLATE_THINKING_OFF,
    TEMPLATE_THINKING_ON,
    Dialect,
    Engine,
    Replies,
    dig,
    listed_model,
    owned_by,
    text,
    whole,
)


def read_replies(replies: Replies, model: str) -> Observed:
    return Observed(
        version=text(dig(replies, "/version", "version")),
        context=whole(dig(listed_model(replies, model), "max_model_len")),
    )


VLLM = Engine(
    name="vllm",
    dialect=Dialect(
        fixed_length={"ignore_eos": True},
        thinking_off=TEMPLATE_THINKING_OFF,
        thinking_on=TEMPLATE_THINKING_ON,
        tokenizer=Tokenizer("/tokenize", "prompt"),
    ),
    slots_setting="--max-num-seqs",
    recognises=owned_by("vllm"),
    paths=("/version",),
    read_replies=read_replies,
    metrics={
        "running": "vllm:num_requests_running",
        "waiting": "vllm:num_requests_waiting",
        "output_tokens": "vllm:generation_tokens_total",
        "cached_tokens": "vllm:prefix_cache_hits_total",
        "preemptions": "vllm:num_preemptions_total",
        "draft_tokens": "vllm:spec_decode_num_draft_tokens_total",
        "accepted_draft_tokens": "vllm:spec_decode_num_accepted_tokens_total",
    },
)
