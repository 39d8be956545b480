"""Server-sent events, split from bytes that may be cut anywhere."""

MAX_EVENT_BYTES = 8 * 2**20


class EventSplitter:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._name = b""
        self._held_bytes = 0
        self._after_cr = False

    @property
    def between_events(self) -> bool:
        return not (self._line or self._data or self._name or self._after_cr)

    @property
    def overflowed(self) -> bool:
        return self._held_bytes + len(self._line) > MAX_EVENT_BYTES

    def feed(self, piece: bytes) -> list[tuple[bytes, bytes]]:
        """The name and data of each event that `piece` completes."""
        if self._after_cr and piece.startswith(b"\n"):
            piece = piece[1:]  # the second half of a CRLF
        self._after_cr = piece.endswith(b"\r")
        events = []
        for part in piece.splitlines(keepends=True):
            self._line += part
            if part.endswith((b"\n", b"\r")):
                line = bytes(self._line.rstrip(b"\r\n"))
                self._line.clear()
                if line:
                    self._take_field(line)
                    continue
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                self._data, self._name, self._held_bytes = [], b"", 0
        return events

    def finish(self) -> list[tuple[bytes, bytes]]:
        """The last event, from a server that did not end it with a blank line."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _take_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"event":
            self._name = value
        elif field in (b"data", b"error"):
            if field == b"error":  # not in the standard; older llama.cpp builds send it
                self._name = field
            self._data.append(value)
            self._held_bytes += len(line)
