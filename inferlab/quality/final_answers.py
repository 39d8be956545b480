"""Finding the final answer in a reply, and comparing it with the expected one."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from fractions import Fraction

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][+-]?\d\d?\b)?"
# A dash right after a word or a digit is a hyphen or a subtraction, not a sign.
_NUMBER = re.compile(rf"((?<![\w)])-[$€£]?)?({_DIGITS})(?:/({_DIGITS}))?")
_WHOLE_NUMBER = re.compile(rf"[$€£+]? ?(?!0\d){_NUMBER.pattern} ?[%€]?")
_DECIMAL_COMMA = re.compile(r"(-?(?:0|[1-9]\d*)),(\d+)")
_MARKER = re.compile(
    r"""(?imx)
      (?<!\#) \#{4} (?!\#) (?! [\s*]* (?: step\b | \d+[.)]\ +[^\s\d] ))  # not a Markdown heading
      (?: [\ *]* (?:final\ )? answer [\ *]* $ )?
    | ^A:
    | \banswer \** \ ?:
    | \b (?:the|my|final|correct) \ \** answer \** \ is\b
    | \\boxed (?=\{)
    """
)
_ASIDE = re.compile(r"(?<=\S) \([^()]*\)\W*$")
_THINKING = (  # as Qwen and DeepSeek, Mistral, Gemma and gpt-oss write it
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
)
_NOTATION = (
    (r"\{,\}|,\\!", ","),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\([$%])", r"\1"),
    (r"\\[()\[\]]", " "),
    (r"(?<=\d)(?:\\,|[\u202f\u2009\xa0])(?=\d{3}\b)", ""),
    (r"\u2212|(?<![\w)])\u2013(?=\d)", "-"),
    (r"</?(?:answer|number)>", " "),  # the prompt's placeholder, which small models copy
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # to ASCII
_WRAPPING = " \t\n*_`\"'<>{}().!“”‘’。"  # noqa: RUF001
MOST_DIGITS = 100  # a model that is stuck writes thousands, which int() refuses


def _visible(reply: str) -> str:
    """Without the thinking, which a server with no reasoning parser leaves in the text."""
    for opening, closing in _THINKING:
        reply = reply.rpartition(closing)[2].partition(opening)[0]
    return reply.strip()


def final_number(reply: str) -> Fraction | None:
    """The number at the last marker that has one. With no such marker, the reply's last number."""
    text = _plain(reply)
    for stated in _stated(text, numeric=True):
        if match := _NUMBER.search(_ASIDE.sub("", stated).rpartition("=")[2]):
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
    stated = next(_stated(_plain(reply), numeric=True), "").strip(_WRAPPING)
    if _DECIMAL_COMMA.fullmatch(stated) and as_number(stated) in map(as_number, accepted):
        return None
    return "it gave no number" if found is None else f"it answered {float(found):.15g}"


def text_fault(reply: str, accepted: Sequence[str]) -> str | None:
    text, wanted = _plain(reply), [_normal(_plain(each)) for each in accepted]
    if stated := next(_stated(text, numeric=False), None):
        right = _normal(stated) in wanted or _normal(_ASIDE.sub("", stated)) in wanted
        return None if right else f"it answered {stated!r}"
    ending = _normal(text)
    if any(re.search(rf"(?<![\w-])(?<!not ){re.escape(each)}$", ending) for each in wanted):
        return None
    return "it marked no answer, and does not end with the expected one"


def _plain(text: str) -> str:
    text = _visible(text).translate(_FULL_WIDTH)
    for pattern, replacement in _NOTATION:
        text = re.sub(pattern, replacement, text)
    return text


def _stated(text: str, numeric: bool) -> Iterator[str]:
    """What follows each marker, to the end of its line or box. The last comes first."""
    for marker in reversed(list(_MARKER.finditer(text))):
        line, _, below = text[marker.end() :].lstrip(" \t\n*:").partition("\n")
        is_heading = numeric and marker[0] == "####" and line[:1].isalpha() and below.strip()
        stated = (line[1:].partition("}")[0] if "boxed" in marker[0] else line).strip()
        if stated and not is_heading:
            yield stated


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > MOST_DIGITS:
        return None
    top, bottom = (Fraction((part or "1").replace(",", "")) for part in match.group(2, 3))
    return (-top if match[1] else top) / bottom if bottom else None


def _normal(text: str) -> str:
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.replace("\u2019", "'").strip(_WRAPPING) or folded
