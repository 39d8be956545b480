"""The same use cases for people."""


def main() -> None:
    from inferlab.cli.commands import app

    app()
