"""Finding the final answer in a reply, and comparing it with the expected one."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
# A dash right after a word or a digit is a hyphen or a subtraction, not a sign.
_NUMBER = re.compile(rf"((?<![\w)])-[$€£]?)?({_DIGITS})(?:/({_DIGITS}))?")
_WHOLE_NUMBER = re.compile(rf"[$€£+]? ?(?!0\d){_NUMBER.pattern} ?[%€]?")
_DECIMAL_COMMA = re.compile(r"(-?(?:0|[1-9]\d*)),(\d+)")
_MARKER = re.compile(
    r"""(?imx)
      (?<!\#) \#{4} (?!\#) (?! [\s*]* (?: step\b | \d+[.)]\ +[^\s\d] ))  # not a Markdown heading
    | ^A:
    | \banswer \** (?: \ is\b :? | \ ?: )
    | \\boxed (?=\{)
    """
)
_LATEX = (
    (r"\{,\}|,\\!", ","),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\([$%])", r"\1"),
    (r"\\[()\[\]]", " "),
    (r"(?<=\d)(?:\\,|[\u202f\u2009\xa0])(?=\d{3}\b)", ""),
    ("\u2212", "-"),
)
_WRAPPING = " \t\n*_`\"'<>{}().!“”‘’。"  # noqa: RUF001
MOST_DIGITS = 100  # a model that is stuck writes thousands, which int() refuses


def visible(reply: str) -> str:
    """Without the thinking, which a server with no reasoning parser leaves in the text."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].strip()


def final_number(reply: str) -> Fraction | None:
    """The number at the last marker that has one. With no such marker, the reply's last number."""
    text = _plain(reply)
    for stated in _stated(text):
        if match := _NUMBER.search(stated.rpartition("=")[2]):
            return _value(match)
    matches = list(_NUMBER.finditer(text))
    return _value(matches[-1]) if matches else None


def as_number(expected: str) -> Fraction | None:
    """None for anything but a number. A leading zero makes it a code, such as 007."""
    if match := _WHOLE_NUMBER.fullmatch(text := _plain(expected)):
        return _value(match)
    match = _DECIMAL_COMMA.fullmatch(text)
    return as_number(f"{match[1]}.{match[2]}") if match else None


def number_fault(reply: str, accepted: Sequence[str]) -> str | None:
    """Why the reply is wrong, or None if it is right."""
    found = final_number(reply)
    if found is not None and found in map(as_number, accepted):
        return None
    # The reply may use a decimal comma, as the user's own file does.
    stated = next(iter(_stated(_plain(reply))), "").strip(_WRAPPING)
    if _DECIMAL_COMMA.fullmatch(stated) and as_number(stated) in map(as_number, accepted):
        return None
    return "it gave no number" if found is None else f"it answered {float(found):.15g}"


def text_fault(reply: str, accepted: Sequence[str]) -> str | None:
    text, wanted = _plain(reply), [_normal(_plain(each)) for each in accepted]
    if stated := _stated(text):
        return None if _normal(stated[0]) in wanted else f"it answered {stated[0]!r}"
    ending = _normal(text)
    if any(re.search(rf"(?<![\w-])(?<!not ){re.escape(each)}$", ending) for each in wanted):
        return None
    return "it marked no answer, and does not end with the expected one"


def _plain(text: str) -> str:
    text = visible(text)
    for pattern, replacement in _LATEX:
        text = re.sub(pattern, replacement, text)
    return text


def _stated(text: str) -> list[str]:
    """What follows each marker, to the end of its line or box. The last comes first."""
    found = []
    for marker in _MARKER.finditer(text):
        rest = text[marker.end() :].lstrip(" \t\n*:").partition("\n")[0]
        if stated := (rest[1:].partition("}")[0] if "boxed" in marker[0] else rest).strip():
            found.append(stated)
    return found[::-1]


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > MOST_DIGITS:
        return None
    top, bottom = (Fraction((part or "1").replace(",", "")) for part in match.group(2, 3))
    return (-top if match[1] else top) / bottom if bottom else None


def _normal(text: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.replace("\u2019", "'").strip(_WRAPPING) or folded
