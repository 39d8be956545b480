"""Command lines in which the user's own `args` win over generated flags."""

import shlex
from collections.abc import Mapping, Sequence

from inferlab.core.errors import LabError

Names = tuple[str, ...]
"""Every spelling of one flag. The first is the one that we write."""


def given(args: Sequence[str], names: Names) -> str | None:
    """The value of a flag in `args`, which is empty for a switch. None if it is not there."""
    value = None
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, attached = arg.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else "" if following.startswith("--") else following
    return value


def given_int(args: Sequence[str], names: Names, default: int) -> int:
    value = given(args, names)
    return default if value is None else positive(value, f"{names[0]} in args")


def positive(value: str, what: str) -> int:
    if not (value.isascii() and value.isdigit() and int(value) > 0):
        raise LabError(f"{what} must be a positive whole number.", "Correct the settings.")
    return int(value)


def with_args(generated: Mapping[Names, object], args: Sequence[str]) -> list[str]:
    """True makes a switch; None and False leave a flag out."""
    argv = []
    for names, value in generated.items():
        if value is not None and value is not False and given(args, names) is None:
            argv += [names[0]] if value is True else [names[0], str(value)]
    return [*argv, *args]


def check_address(host: str, port: int) -> None:
    if host not in ("127.0.0.1", "localhost"):
        raise LabError(
            f"Engines listen on 127.0.0.1 only, and not on {host!r}.",
            "Leave the host out. To serve others, run the engine yourself and use attach_endpoint.",
        )
    if not 0 < port < 65536:
        raise LabError(f"{port} is not a port.", "Use 1 to 65535, or leave the port out.")


def command_line(env: Mapping[str, str], argv: Sequence[str]) -> str:
    return " ".join([*(f"{k}={shlex.quote(v)}" for k, v in env.items()), shlex.join(argv)])
