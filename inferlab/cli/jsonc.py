"""Read and edit JSON that may have comments, leaving the text around an edit as it is."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

STRING = r'"(?:[^"\\]|\\.)*"'
# Strings are matched too, so that the // of a URL is not taken for a comment.
COMMENT = re.compile(rf"{STRING}|(//[^\n]*|/\*.*?\*/)", re.DOTALL)
TRAILING_COMMA = re.compile(rf"{STRING}|(,(?=\s*[\]}}]))")
SEPARATORS = re.compile(r"[\s,:]*")
INDENT = re.compile(r'^[ \t]+(?=")', re.MULTILINE)


class Span(NamedTuple):
    start: int
    end: int


def loads(text: str) -> Any:
    plain = _plain(text)
    return json.loads(plain) if plain.strip() else {}


def assign(text: str, keys: Sequence[str], value: object) -> str:
    """Set one member of an object that exists."""
    if not _plain(text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    plain = _plain(text)
    parent = Span(plain.index("{"), plain.rindex("}") + 1)
    for key in keys[:-1]:
        parent = dict(_members(plain, parent))[key]
    members = list(_members(plain, parent))

    step = found[0] if (found := INDENT.search(plain)) else "  "
    newline = "\n" + step * len(keys)
    written = json.dumps(value, indent=step).replace("\n", newline)
    if old := dict(members).get(keys[-1]):
        return text[: old.start] + written + text[old.end :]

    # The comma follows the last value at once; the new member follows that value's comments.
    last = members[-1][1].end if members else parent.start + 1
    close = parent.end - 1
    comma = "," if members and "," not in _blank(COMMENT, text[last:close]) else ""
    member = f"{newline}{json.dumps(keys[-1])}: {written}{newline.removesuffix(step)}"
    return text[:last] + comma + text[last:close].rstrip() + member + text[close:]


def _plain(text: str) -> str:
    """Strict JSON with every value at the offset that it has in the text."""
    return _blank(TRAILING_COMMA, _blank(COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(".", " ", found[0]) if found[1] else found[0], text)


def _members(plain: str, parent: Span) -> Iterator[tuple[str, Span]]:
    """Each key of an object, and where its value lies."""
    decode = json.JSONDecoder().raw_decode

    def skip(offset: int) -> int:
        return found.end() if (found := SEPARATORS.match(plain, offset)) else offset

    end = parent.start + 1
    while plain[skip(end)] != "}":
        key, end = decode(plain, skip(end))
        start = skip(end)
        _, end = decode(plain, start)
        yield key, Span(start, end)
