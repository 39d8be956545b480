"""The Ray actor: it runs a worker on its node, and passes on what is said to it and by it.

The worker is a process of its own, so that Ray's threads never delay a time stamp. This module is
sent by value to nodes that lack inferlab, so it imports only the standard library.
"""

import os
import socket
import subprocess
import sys
import tempfile

LAST_WORDS_BYTES = 300


class Relay:
    def start(self, zipped_agent: bytes, module: str) -> None:
        # Neither file has a name, so nothing is left on the node however the actor ends.
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._link, theirs = socket.socketpair()
        self._lines = self._link.makefile("rb")
        with tempfile.TemporaryFile(buffering=0) as agent, theirs:
            agent.write(zipped_agent)
            search_path = [f"/dev/fd/{agent.fileno()}", os.environ.get("PYTHONPATH")]
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))},
                stdin=theirs.fileno(),
                stderr=self._errors,
                pass_fds=[agent.fileno()],
            )

    def write(self, data: bytes) -> None:
        self._link.sendall(data)

    def read_line(self) -> bytes:
        """Empty once the worker has ended."""
        try:
            line = self._lines.readline()
        except ConnectionError:
            return b""
        return line if line.endswith(b"\n") else b""

    def post_mortem(self) -> tuple[int, str]:
        """The worker's exit status, and the last line of its errors."""
        returncode = self._worker.wait()
        self._errors.seek(0)
        last_line = self._errors.read().strip().rpartition(b"\n")[2]
        return returncode, last_line[:LAST_WORDS_BYTES].decode(errors="replace")
