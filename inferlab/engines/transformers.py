"""`transformers serve`, which runs the model in PyTorch."""

import json

from inferlab.agent.jobs import OUTPUT_TOKENS
from inferlab.engines.engine import (
    MODELS,
    TEMPLATE_THINKING_OFF,
    TEMPLATE_THINKING_ON,
    Dialect,
    Engine,
    dig,
)

TRANSFORMERS = Engine(
    name="transformers",
    dialect=Dialect(
        # It answers 422 to ignore_eos and min_tokens, and takes this field only as a string.
        fixed_length={"generation_config": json.dumps({"min_new_tokens": OUTPUT_TOKENS})},
        thinking_off=TEMPLATE_THINKING_OFF,
        thinking_on=TEMPLATE_THINKING_ON,
    ),
    slots_setting="--continuous-batching",
    recognises=lambda replies: dig(replies, MODELS, "data", 0, "status", "value") is not None,
)
