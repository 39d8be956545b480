"""The same use cases for people."""

import gc


def main() -> None:
    gc.set_threshold(50_000)  # at the default, a quarter of a command's start is collections
    from inferlab.cli.commands import app

    app()
