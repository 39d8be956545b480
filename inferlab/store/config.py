"""`config.toml`: what only the user may allow. No tool writes to it."""

import difflib
import tomllib
from dataclasses import dataclass
from pathlib import Path

from inferlab.core.errors import LabError, unknown
from inferlab.core.settings import VARIABLE_NAME
from inferlab.core.text_files import read_text

KEY_PREFIX = "INFERLAB_KEY_"
LISTS = ("allowed_env", "allowed_binaries")


@dataclass(frozen=True)
class Config:
    path: Path
    allowed_env: tuple[str, ...] = ()
    allowed_binaries: tuple[str, ...] = ()

    def check_variable(self, name: str) -> None:
        """Refuse a variable that a prompt could use to send some other secret to a URL."""
        named = VARIABLE_NAME.fullmatch(name)
        if named and (name.startswith(KEY_PREFIX) or name in self.allowed_env):
            return
        # What is not plainly a name is never echoed: it may be the key itself.
        shown = name if named and name.isupper() and "_" in name else "NAME"
        raise LabError(
            f"Tools may read only variables that start with {KEY_PREFIX} or that config.toml "
            "lists. Give a variable's name, never its value.",
            f"The user can export the key as {KEY_PREFIX}SOMETHING, or add "
            f'allowed_env = ["{shown}"] to {self.path}.',
        )

    def check_binary(self, binary: str) -> None:
        if binary not in {*self.allowed_binaries, *map(_expanded, self.allowed_binaries)}:
            raise LabError(
                f"The binary {binary!r} is not listed in config.toml.",
                f"The user can add it to allowed_binaries = [...] in {self.path}.",
            )


def load_config(path: Path) -> Config:
    if not path.exists():
        return Config(path)
    try:
        found = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise LabError(f"{path} is not valid TOML: {error}.", "Correct that line.") from error
    for key in found:
        # A near miss is a typo. Any other key may belong to a newer version.
        if key not in LISTS and difflib.get_close_matches(key.lower(), LISTS, cutoff=0.8):
            raise unknown(f"key in {path}", key, LISTS)
    return Config(path, *(_strings(path, key, found.get(key, [])) for key in LISTS))


def _strings(path: Path, key: str, value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise LabError(f"{key} in {path} is not a list of text.", f'Write {key} = ["..."].')
    return tuple(values)


def _expanded(path: str) -> str:
    return str(Path(path).expanduser())
