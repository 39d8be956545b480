"""Times and counts a chat stream as it arrives. This is the hot path: it runs for every token."""

import re
from codecs import BOM_UTF8

from ..records import Failure, Record
from .events import (
    UNDECODABLE,
    Choice,
    Delta,
    Event,
    Usage,
    decode_event,
    decode_leniently,
    error_message,
)
from .response import Response
from .sse import EventSplitter

CHARS_PER_TOKEN = 4
LONGEST_TOKEN_CHARS = 8  # on average; longer chunks hold several tokens
MOST_TOKENS = 10**9  # a count outside 0..this is no count
EVENTS_A_READ = 3  # at most, where events may gather
CHUNK_FRAMING_BYTES = 5  # at least
ABORTED = ("abort", "error")

_PLAIN = rb"[ !#-\[\]-~]+"  # printable ASCII that JSON does not escape
_PLAIN_TEXT = re.compile(_PLAIN).fullmatch
_CONTENT = re.compile(rb'"content": ?"(%s)"' % _PLAIN).search
_NOTHING = b"\0no shape yet"


class ChatStream(Response):
    """Only the times of a reply's first and last tokens enter a figure.

    So in between, a busy client may let a few events gather before it reads, which saves most of
    its system calls. `may_wait_bytes` allows that. It must be less than the `ending_bytes` of this
    server's replies, so that the end of a reply is seen at once, however early it comes.
    """

    def __init__(self, asked_tokens: int, may_wait_bytes: int = 0, keep_text: bool = False) -> None:
        super().__init__()
        self.ending_bytes = 0  # from the event with the finish reason on
        self._may_wait_bytes = may_wait_bytes
        self._before_text = self._after_text = _NOTHING
        self.asked_tokens = asked_tokens
        self.text: list[str] | None = [] if keep_text else None
        self.reasoning: list[str] | None = [] if keep_text else None
        self.said_done = False
        self.over_at_done = False  # for a server that never ends its HTTP reply
        self._splitter: EventSplitter | None = None  # None until the body shows itself a stream
        self._between_events = False
        self._near_end = asked_tokens - EVENTS_A_READ
        self._chunks = 0
        self._reads = 0
        self._chars = 0
        self._first_answer_at: float | None = None
        self._last_at = -1.0
        self._first_chunks = self._first_chars = 0
        self._first_tokens: int | None = None
        self._reasoned = False
        self._finish_reason: str | None = None
        self._finished_at = 0.0
        self._usage = Usage()

    def on_body(self, body: bytes) -> None:
        if not self._between_events:
            self._split(body)
        elif (
            body.startswith(self._before_text)
            and body.endswith(self._after_text)
            and (
                text := _PLAIN_TEXT(body, len(self._before_text), len(body) - len(self._after_text))
            )
        ):
            # Nearly every event is the last one with another word in it, and needs no decoding.
            self._count_chunk(text.end() - text.start())
        elif not (body.startswith(b"data: {") and body.endswith(b"}\n\n")):
            self._split(body)
        else:
            try:
                event = decode_event(body[6:])
            except UNDECODABLE:  # several events, or an odd one
                self._split(body)
            else:
                self._take(event, len(body) + CHUNK_FRAMING_BYTES)
                self._learn_shape(body, event)

    def _learn_shape(self, body: bytes, event: Event) -> None:
        """Remember what surrounds the text, if text is all that this event says."""
        match = _CONTENT(body) if self.text is None and body.count(b'"content"') == 1 else None
        if match and event == Event([Choice(Delta(match[1].decode()))]):
            self._before_text, self._after_text = body[: match.start(1)], body[match.end(1) :]

    def _take(self, event: Event, size: int) -> None:
        if event.choices:
            choice = event.choices[0]
            if (delta := choice.delta) is not None:
                text, thought = delta.content, delta.reasoning or delta.reasoning_content
                if text or thought or delta.tool_calls:
                    self._take_output(text or "", thought or "", event, size)
            if choice.finish_reason:
                self._finish_reason, self._finished_at = choice.finish_reason, self.now
                self.wake_bytes = 1
        if self._finish_reason:
            self.ending_bytes += size
        if event.usage is not None:
            self._usage = event.usage
        if event.error:
            self.fail("stream", error_message(event.error))

    def _take_output(self, text: str, thought: str, event: Event, size: int) -> None:
        if self.first_at is None:
            self.first_at = self.now
        if self.first_at == self.now:
            self._first_tokens = _count(event.usage.completion_tokens) if event.usage else None
        if thought:
            self._reasoned = True
        if self._first_answer_at is None and (text or not thought):
            self._first_answer_at = self.now
            # A server with no reasoning parser leaves the thinking in the text.
            self._reasoned |= text.lstrip().startswith("<think>")
            self.wake_bytes = max(1, min(self._may_wait_bytes, int(size * (EVENTS_A_READ - 0.5))))
        if self.text is not None and self.reasoning is not None:
            self.text.append(text)
            self.reasoning.append(thought)
        self._count_chunk(len(text) + len(thought))

    def _count_chunk(self, chars: int) -> None:
        self._chars += chars
        self._chunks += 1
        if self.now != self._last_at:
            self._last_at = self.now
            self._reads += 1
        if self._reads == 1:  # events that came together with the first have no time of their own
            self._first_chunks, self._first_chars = self._chunks, self._chars
        if self._chunks >= self._near_end:
            self.wake_bytes = 1  # the last token's time counts
            if self._chunks > 2 * self.asked_tokens + 32:
                self.fail("overrun", f"the reply ran far past max_tokens={self.asked_tokens}")

    def _split(self, body: bytes) -> None:
        if self.done:
            return
        if self._splitter is None:
            super().on_body(body)
            start = bytes(self.body[:64]).removeprefix(BOM_UTF8).lstrip()
            undecided = BOM_UTF8.startswith(start) and len(self.body) < 64
            if self.status != 200 or undecided or start.startswith((b"{", b"<", b"\x1f")):
                return  # a document, to be read whole at its end
            self._splitter = EventSplitter()
            body = bytes(self.body).removeprefix(BOM_UTF8)
        self._take_events(self._splitter.feed(body))
        if self._splitter.overflowed:
            self.fail("malformed", "an event never ended")
        self._between_events = self._splitter.between_events and not (self.done or self.said_done)

    def _take_events(self, events: list[tuple[bytes, bytes]]) -> None:
        for name, data in events:
            if self.done or self.said_done:
                return
            if name == b"error":
                self.fail("stream", error_message(data))
            elif data.strip() == b"[DONE]":
                self.said_done = True
                self.ending_bytes += len(b"data: [DONE]\n\n") + CHUNK_FRAMING_BYTES
                if self.over_at_done:
                    self.conclude()
            elif data.strip():
                try:
                    event: Event | None = decode_event(data)
                except UNDECODABLE:
                    event = decode_leniently(data)
                if event is not None:
                    self._take(event, len(data) + len(b"data: \n\n"))
                elif name in (b"", b"message"):
                    self.fail("malformed", f"an event is not a chat chunk: {error_message(data)}")

    def _complete(self) -> None:
        if self.status != 200:
            self.fail("http", error_message(self.body))
        elif self._splitter is not None:
            self._take_events(self._splitter.finish())
        elif event := decode_leniently(bytes(self.body).removeprefix(BOM_UTF8)):
            self._take(event, 0)
        else:
            self.fail("malformed", f"the reply is not a chat stream: {error_message(self.body)}")
        self.conclude()

    def conclude(self) -> None:
        """Judge the stream by what has come. Neither 200 nor [DONE] proves success."""
        if self._finish_reason is None:
            self.fail("incomplete", "the stream ended with no finish_reason")
        elif self._finish_reason in ABORTED:
            self.fail("stream", f"the server ended the reply with {self._finish_reason!r}")
        self.done = True

    def fail(self, failure: Failure, message: str) -> None:
        self._between_events = False  # nothing that comes later is counted
        if failure == "dropped" and self.status not in (0, 200):
            failure, message = "http", error_message(self.body)
        if failure in ("dropped", "timeout") and (self.said_done or self._finish_reason):
            self.conclude()  # the reply was whole; only the HTTP ending is missing
        super().fail(failure, message)

    def record(self, origin: float) -> Record:
        """What was measured, with times counted from `origin`."""
        counted = _count(self._usage.completion_tokens)
        estimated = counted is None or 2 * counted < self._chunks  # such as a count per chunk
        tokens = self._estimate_tokens() if estimated else counted or 0
        details = self._usage.prompt_tokens_details
        record = Record(
            sent_s=round(self.sent_at - origin, 6),
            end_s=round(self.now - origin, 6),
            asked_tokens=self.asked_tokens,
            chunks=self._chunks,
            reads=self._reads,
            output_tokens=tokens,
            tokens_estimated=estimated,
            input_tokens=_count(self._usage.prompt_tokens) or None,
            cached_tokens=_count(details.cached_tokens) if details else None,
            reasoned=self._reasoned,
            finish_reason=self._finish_reason,
            resent=self.resent,
            status=self.status or None,
            failure=self.failure,
            message=self.message,
        )
        thinking = self._usage.completion_tokens_details
        thought_tokens = min(_count(thinking.reasoning_tokens) or 0, tokens) if thinking else 0
        record.reasoned |= thought_tokens > 0
        if self.first_at is not None:
            self._time(record, self.first_at, origin, 0 if self._reasoned else thought_tokens)
        return record

    def _time(self, record: Record, first_at: float, origin: float, hidden: int) -> None:
        """`hidden` tokens are reasoning that the server counted and did not stream."""
        shown = record.output_tokens - hidden
        unseen = shown - self._chunks
        # The token that ends a reply is counted in usage but has no text: it is the finish event.
        ended_by_token = self._finish_reason == "stop" and unseen == 1
        last_at = max(self._last_at, self._finished_at) if ended_by_token else self._last_at
        record.first_s = round(first_at - origin, 6)
        record.last_s = round(last_at - origin, 6)
        if self._first_answer_at is not None:
            record.first_answer_s = round(self._first_answer_at - origin, 6)
        first_tokens = self._first_chunks
        if unseen > max(1, shown // 20):
            share = self._first_chars / self._chars if self._chars else first_tokens / self._chunks
            first_tokens = min(max(first_tokens, round(shown * share)), first_tokens + unseen)
            record.first_chunk_estimated = not self._first_tokens
        record.first_chunk_tokens = min(
            self._first_tokens or hidden + first_tokens, record.output_tokens
        )

    def _estimate_tokens(self) -> int:
        if self._chars <= LONGEST_TOKEN_CHARS * self._chunks:
            return self._chunks
        return round(self._chars / CHARS_PER_TOKEN)


def _count(tokens: int | None) -> int | None:
    return tokens if tokens is not None and 0 <= tokens <= MOST_TOKENS else None
