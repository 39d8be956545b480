"""What a model's name says about how it writes function calls and reasoning."""

import re
from typing import NamedTuple


class Parsers(NamedTuple):
    tools: str | None = None
    reasoning: str | None = None


# The first match wins, so a model distilled into another's architecture comes before that one.
_FAMILIES = {
    "gemma4": r"gemma-?4(?![\db])",
    "gpt-oss": r"gpt-?oss",
    "deepseek-r1": r"deepseek-r1",
    "deepseek-v3": r"deepseek-v3(?![.\d])",
    "qwen3-coder": r"qwen3-coder",
    "qwen3.5": r"qwen3\.[5-9]",
    "qwen-instruct": r"qwen[23].*instruct",  # never thinks: a parser would take answers for thought
    "qwen3": r"qwen3",
    "llama3": r"llama-?3\.[1-3]",
    "mistral": r"\b(mistral|ministral|devstral|magistral)",
}


def family(model: str) -> str | None:
    name = model.rpartition("/")[2].lower().replace("_", "-")
    return next((key for key, pattern in _FAMILIES.items() if re.search(pattern, name)), None)


def drafter_kind(drafter: str) -> str:
    """`mtp` for heads that share the model's state, as Gemma 4's do; `eagle3`; else `model`."""
    name = drafter.rpartition("/")[2].lower()
    if re.search(r"assistant|mtp|^built-in$", name):
        return "mtp"
    return "eagle3" if "eagle3" in name else "model"
