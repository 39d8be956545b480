"""A fast lane for connections that are waiting for their first token.

The event loop reads ready sockets in turn, and with a thousand streams one round takes many
milliseconds. That is nothing to a token in mid-reply, but it would all be added to TTFT.
"""

import contextlib
import os
import select
from collections.abc import Callable

READS_BETWEEN_LOOKS = 24
READ_BYTES = 65_536


class FastLane:
    """For Linux, and for plain TCP: it reads the socket itself."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._receivers: dict[int, Callable[[bytes], None]] = {}
        self._reads = 0

    def join(self, socket: int, receive: Callable[[bytes], None]) -> None:
        self._receivers[socket] = receive
        self._epoll.register(socket, select.EPOLLIN)

    def leave(self, socket: int) -> None:
        del self._receivers[socket]
        with contextlib.suppress(OSError):  # closing a socket has taken it out already
            self._epoll.unregister(socket)

    def note_work(self, reads: int) -> None:
        """Called after other work, as long as that many reads. Every so often the lane is read."""
        self._reads += reads
        if self._reads < READS_BETWEEN_LOOKS or not self._receivers:
            return
        self._reads = 0
        for socket, _ in self._epoll.poll(0, 64):
            try:
                data = os.read(socket, READ_BYTES)
            except OSError:
                continue  # the loop will find what is wrong with it
            if data:
                self._receivers[socket](data)

    def close(self) -> None:
        self._epoll.close()
