"""The same use cases for people."""

import gc
import io
import sys


def main() -> None:
    gc.set_threshold(50_000)  # at the default, a quarter of a command's start is collections
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="replace")  # a title or a reply may hold any character
    from inferlab.cli.commands import app

    app()
