"""A filter between an engine and its log: `python -m` this, with the variables to hide.

It is a process of its own so that an engine's output has somewhere to go if the supervisor dies.
"""

import os
import signal
import sys

from ..secrets import redact

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # stay for the engine's last words
    secrets = [os.environ[name] for name in sys.argv[1:]]
    for line in sys.stdin.buffer:
        text = redact(line.decode(errors="surrogateescape"), secrets)
        os.write(sys.stdout.fileno(), text.encode(errors="surrogateescape"))
