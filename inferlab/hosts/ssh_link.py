"""An open line to a host's agent. Logging in for each poll would load the host being measured."""

import atexit
import os
import select
import shlex
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from inferlab.agent.serve import IDLE_S, REPLY_MARK
from inferlab.hosts import openssh
from inferlab.hosts.ssh_setup import Installed


class Link:
    def __init__(self, host: str, agent: Installed) -> None:
        self.host, self.agent = host, agent
        self._used_at = time.monotonic()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        serve = shlex.join([agent.python, "-S", "-m", "inferlab.agent.serve", str(agent.root)])
        # A folder on the path must exist from the start, or Python never looks in it again.
        script = f"mkdir -p {shlex.quote(str(agent.extras))}; cd /; "
        script += f"PYTHONPATH={shlex.quote(agent.python_path)} exec {serve}"
        self._ssh = openssh.start(host, script, self._errors)

    @property
    def fresh(self) -> bool:
        return self._ssh.poll() is None and time.monotonic() - self._used_at < IDLE_S / 2

    def exchange(self, request: bytes, timeout_s: float) -> bytes:
        """Send one line and return the reply. On any failure the link is closed."""
        assert self._ssh.stdin and self._ssh.stdout
        to_host, from_host = self._ssh.stdin.fileno(), self._ssh.stdout.fileno()
        os.set_blocking(to_host, False)
        unsent, received = memoryview(request + b"\n"), bytearray()
        give_up = time.monotonic() + timeout_s
        try:
            with suppress(BrokenPipeError):
                while (left_s := give_up - time.monotonic()) > 0:
                    writing = [to_host] if unsent else []
                    readable, writable, _ = select.select([from_host], writing, [], left_s)
                    if writable:
                        unsent = unsent[os.write(to_host, unsent) :]
                    if readable:
                        if not (piece := os.read(from_host, 2**20)):
                            break
                        received += piece
                        if piece.endswith(b"\n") and REPLY_MARK in received:
                            self._used_at = time.monotonic()
                            return bytes(received.partition(REPLY_MARK)[2])
            with suppress(subprocess.TimeoutExpired):
                self._ssh.wait(1.0)
            raise openssh.failure(self.host, self._ssh.returncode, self._errors)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._ssh, self._errors:
            openssh.stop(self._ssh)


class Links:
    """Idle links, kept between tool calls."""

    def __init__(self) -> None:
        self._idle: list[Link] = []
        self._lock = threading.Lock()
        atexit.register(self.close)

    def take(self, host: str) -> Link | None:
        with self._lock:
            for stale in [link for link in self._idle if not link.fresh]:
                self._idle.remove(stale)
                stale.close()
            link = next((link for link in self._idle if link.host == host), None)
            if link:
                self._idle.remove(link)
            return link

    def give_back(self, link: Link) -> None:
        with self._lock:
            self._idle.append(link)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()


LINKS = Links()
