"""The filter language of Logging and Monitoring, in which OR binds more tightly than AND."""

import json
import operator
import re
from urllib.parse import quote

from tests.rig.gcp.door import ApiError, seconds

TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|=~|!~|[<>!]=|[()=:<>-]|[\w./%][\w./%-]*|\S')
SEVERITIES = ["", "DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL"]
ORDERED_BY = {"timestamp": seconds, "receiveTimestamp": seconds, "severity": SEVERITIES.index}
COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    ":": lambda found, wanted: wanted.lower() in found.lower() or (wanted == "*" and found),
    "=~": lambda found, wanted: re.search(wanted, found),
    "!~": lambda found, wanted: not re.search(wanted, found),
}


def matching(text, items):
    tokens = TOKEN.findall(text)
    try:
        test = _all_of(tokens, None)
        if not tokens:
            return [item for item in items if test(item)]
    except (LookupError, ValueError):
        pass
    raise ApiError(400, f"Unparseable filter: {text}")


def _all_of(tokens, subject):
    tests = []
    while tokens and tokens[0] != ")":
        _take(tokens, "AND")
        tests.append([_term(tokens, subject)])
        while _take(tokens, "OR"):
            tests[-1].append(_term(tokens, subject))
    return lambda item: all(any(test(item) for test in either) for either in tests)


def _term(tokens, subject):
    """`subject` is the field and comparison before a bracket, as in `a:("b" OR "c")`."""
    if _take(tokens, "NOT") or _take(tokens, "-"):
        test = _term(tokens, subject)
        return lambda item: not test(item)
    if _take(tokens, "("):
        test = _all_of(tokens, subject)
        tokens.remove(")")
        return test
    if subject is None and _take(tokens, "log_id"):
        name = quote(json.loads(tokens[1]), safe="")
        del tokens[:3]
        return lambda item: item["logName"].endswith(f"/logs/{name}")
    if subject is None:
        return _term(tokens, (tokens.pop(0), COMPARISONS[tokens.pop(0)]))
    (path, compare), word = subject, tokens.pop(0)
    read = ORDERED_BY.get(path, str)
    wanted = read(json.loads(word) if word.startswith('"') else word)
    return lambda item: compare(read(_field(item, path)), wanted)


def _take(tokens, word):
    return tokens[:1] == [word] and tokens.pop(0)


def _field(item, path):
    for name in path.replace(".label.", ".labels.").split("."):
        item = item.get(name, {})
    return "" if item == {} else item
