"""SGLang."""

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
    info = replies.get("/server_info")
    return Observed(
        version=text(dig(info, "version")),
        slots=whole(dig(info, "max_running_requests")),
        context=whole(dig(listed_model(replies, model), "max_model_len")),
    )


SGLANG = Engine(
    name="sglang",
    dialect=Dialect(
        fixed_length={"ignore_eos": True},
        thinking_off=TEMPLATE_THINKING_OFF,
        thinking_on=TEMPLATE_THINKING_ON,
        tokenizer=Tokenizer("/tokenize", "prompt"),
    ),
    slots_setting="--max-running-requests",
    recognises=owned_by("sglang"),
    paths=("/server_info",),
    read_replies=read_replies,
    metrics={
        "running": "sglang:num_running_reqs",
        "waiting": "sglang:num_queue_reqs",
        "output_tokens": "sglang:generation_tokens_total",
        "cached_tokens": "sglang:cached_tokens_total",
        "preemptions": "sglang:num_retracted_requests_total",
        "draft_acceptance": "sglang:spec_accept_rate",
    },
)
