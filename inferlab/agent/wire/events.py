"""The parts of an OpenAI chat event that a measurement needs."""

import json
from typing import Any

import msgspec


class Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Any] | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    finish_reason: str | None = None


class PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class CompletionDetails(msgspec.Struct, gc=False):
    reasoning_tokens: int | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class Event(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


decode_event = msgspec.json.Decoder(Event).decode
UNDECODABLE = (ValueError, RecursionError, msgspec.MsgspecError)


def decode_leniently(data: bytes) -> Event | None:
    """Read what `decode_event` cannot: half a character, content in parts, an unstreamed reply."""
    try:
        event = json.loads(data.decode(errors="replace"), strict=False)
        for choice in event.get("choices") or ():
            delta = choice["delta"] = choice.get("delta") or choice.get("message") or {}
            if isinstance(parts := delta.get("content"), list):
                delta["content"] = "".join(part.get("text", "") for part in parts)
                if any(part.get("type") == "thinking" for part in parts):
                    delta["reasoning"] = " "
        return msgspec.convert(event, Event, strict=False)
    except (*UNDECODABLE, AttributeError, TypeError):
        return None


def error_message(error: Any) -> str:
    """The words in an error, whichever way the server wrapped them."""
    if isinstance(error, bytes | bytearray):
        text = error.decode(errors="replace")
        try:
            error = json.loads(text)
        except UNDECODABLE:
            error = text
    while isinstance(error, dict):
        inner = error.get("error") or error.get("message") or error.get("detail")
        if not inner:
            break
        error = inner
    return " ".join(str(error).split())
