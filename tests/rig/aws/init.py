"""The first process of a machine: cloud-init, the SSM agent, and the way out to the test's servers.

It runs inside the sandbox, so it imports nothing of ours.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

WAY_OUT = "/run/way-out"
CLOUD = Path("/var/lib/cloud")


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def serve(listener, handle):
    with contextlib.suppress(OSError):
        while True:
            in_background(handle, listener.accept()[0])


def splice(one, other):
    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()


def relay(client):
    with client, socket.socket(socket.AF_UNIX) as outside, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outside.connect(WAY_OUT)
        outside.sendall(client.getsockname()[1].to_bytes(2))
        splice(client, outside)


def run_command(connection):
    with connection, tempfile.TemporaryDirectory(dir="/run") as folder:
        asked = json.loads(connection.makefile().readline())
        script, out, err = (Path(folder, name) for name in ("_script.sh", "stdout", "stderr"))
        script.write_text(asked["script"])
        with out.open("wb") as stdout, err.open("wb") as stderr:
            child = subprocess.Popen(
                ["sh", script], stdout=stdout, stderr=stderr, start_new_session=True
            )
        try:
            status = child.wait(asked["timeout_s"])
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            status = None
        said = [file.read_bytes().decode(errors="replace") for file in (out, err)]
        connection.sendall(json.dumps([status, *said]).encode())


def cloud_init():
    scripts = sorted(CLOUD.glob("scripts/per-boot/*"))
    user_data, ran = CLOUD / "instance/scripts/part-001", CLOUD / "instance/user-data-ran"
    if user_data.exists() and not ran.exists():
        ran.touch()
        scripts.append(user_data)
    statuses = [subprocess.call([each]) for each in scripts if os.access(each, os.X_OK)]
    Path("/run/boot-status").write_text(f"{next(filter(None, statuses), 0)}\n")


if __name__ == "__main__":
    control, *ports = map(int, sys.argv[1:])
    for port in ports:
        in_background(serve, socket.create_server(("127.0.0.1", port), backlog=512), relay)
    in_background(cloud_init)
    serve(socket.socket(fileno=control), run_command)
