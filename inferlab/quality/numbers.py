"""Numbers as people, spreadsheets and models write them."""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

MOST_DIGITS = 100  # a model that is stuck writes thousands, which int() refuses
_SCALES = {"k": 3, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}  # powers of ten
_AFTER_MONEY = {"K": "k", "M": " million", "B": " billion", "bn": " billion"}
_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)"
_DIGITS = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][+-]?\d\d?\b)?"
NUMBER = re.compile(
    rf"""(?x)
    (?P<minus> (?<![\w)]) - [$€£]? )?  # after a word or a digit, it is a hyphen or a subtraction
    (?: (?P<whole> \d+ ) \ (?:and\ )? (?= \d+/\d ) )?
    (?P<top> {_DIGITS} ) (?: / (?P<bottom> {_DIGITS} ) )?
    (?: \^ (?P<power> -?\d\d? ) (?! \.?\d ) )?
    (?: (?P<scale> k | \ ?(?i: {"|".join(name for name in _SCALES if name != "k")} ) ) \b )?
    """
)
_ALONE = re.compile(rf"(?x) [$€£+]? \ ? (?!0\d) {NUMBER.pattern.removeprefix('(?x)')} \ ? [%$€£]?")
DECIMAL_COMMA = re.compile(r"(-?(?:0|[1-9]\d*)),(\d+)")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}  # to ASCII
_NOTATION: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\{,\}|,\\!", ","),
    (r"(?<=\d)(?=\\[dt]?frac|[¼-¾⅐-⅞])", " "),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"[¼-¾⅐-⅞]", lambda m: unicodedata.normalize("NFKC", m[0]).replace("\u2044", "/")),
    (r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}", r"\1"),
    (r"\\([$%])", r"\1"),
    (r"\\[()\[\]]", " "),
    (r"\\,|[\u202f\u2009\xa0]", " "),
    (r"(?<=\d)  +", " "),
    (r"\u2212|(?<![\w)])\u2013(?=\d)|(?i:\bnegative )(?=\d)", "-"),
    (r"(?<![\w.,])[1-9]\d{0,2}(?:[ '\u2019]\d{3})+(?![\d/])", lambda m: re.sub(r"\D", "", m[0])),
    (r"(?<=\d)(?:\^\{(-?\d+)\}|\*\*(\d+))", r"^\1\2"),
    (r"(?<=\d)⁻?[⁰¹²³⁴-⁹]+", lambda m: f"^{m[0].translate(_RAISED)}"),
    (r"(?<=\d) ?(?:[x*\xb7\xd7]|\\times|\\cdot) ?10\^(?=-?\d\d?\b)", "e"),
    (r"([$€£][\d.,]+)(K|M|B|bn)\b", lambda m: m[1] + _AFTER_MONEY[m[2]]),
)


def in_plain_notation(text: str) -> str:
    """With LaTeX, typography and spaced thousands in the one spelling that `NUMBER` reads."""
    text = text.translate(_FULL_WIDTH)
    for pattern, replacement in _NOTATION:
        text = re.sub(pattern, replacement, text)
    return text


def as_number(text: str) -> Fraction | None:
    """None for anything but a number. A leading zero makes it a code, such as 007."""
    if match := _ALONE.fullmatch(text := in_plain_notation(text).strip()):
        return value_of(match)
    match = DECIMAL_COMMA.fullmatch(text)
    return as_number(f"{match[1]}.{match[2]}") if match else None


def value_of(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > MOST_DIGITS:
        return None
    top, bottom = (Fraction((x or "1").replace(",", "")) for x in match.group("top", "bottom"))
    power = int(match["power"] or 1)
    if not bottom or (not top and power < 0):
        return None
    size = top / bottom**power if match["bottom"] else top**power
    size += int(match["whole"] or 0)
    size *= Fraction(10) ** _SCALES.get((match["scale"] or "").strip().lower(), 0)
    return -size if match["minus"] else size
