"""Takes credentials out of whatever is about to be stored or published."""

import re
from typing import Any

from inferlab.core.settings import CREDENTIAL_NAME

REMOVED = "[removed]"

_HEADER = r"(?:proxy-)?authorization|(?:set-)?cookie"
_OTHER_NAME = re.compile(r"(^|_)(auth|authorization|cookie|sig|signature|pwd|passphrase)$")
_SHAPE = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|\bsk-[\w-]{16,}|\b(?:AKIA|ASIA)[0-9A-Z]{16}|\bAIza[\w-]{30,}"
    r"|\bgh[pousr]_\w{20,}|\bgithub_pat_\w{20,}|\bya29\.[\w.-]{20,}|\beyJ[\w-]+\.[\w-]+\.[\w-]*"
    r"|(?<=\bBearer )[^\s'\"]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*-----)?"
)
_LOGIN = re.compile(r"""(?<=://)[^/\s'"?#]+@""")  # dropped, because a marker would spoil the URL
_VALUE = re.compile(r"""'[^']*'|"[^"]*"|[^\s&'"]+""")
_REST_OF_HEADER = re.compile(rf"""(?i)(\b(?:{_HEADER})["']?\s*[:=]\s*["']?)[^\n'"]+""")
# `--flag value`, `name=value`, `"name": "value"` and `X-Name: value`, but not "token: 5".
_NAMED = re.compile(
    r"""(?<![\w-])(?:(-[\w-]+) +(?!-)|([\w-]+)=|([\w-]+)["']\s*:\s*(?=["'])|(\w+[-_][\w-]+): *)"""
)


def scrubbed(value: Any) -> Any:
    """A JSON-like value of the same form, with a marker wherever a credential stood."""
    if isinstance(value, str):
        return _scrubbed_text(value)
    if isinstance(value, dict):
        return {
            scrubbed(key): _blanked(each) if _names_credential(str(key)) else scrubbed(each)
            for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [
            _blanked(each) if _is_credential_flag(before) else scrubbed(each)
            for before, each in zip([None, *value], value, strict=False)
        ]
    return value


def _names_credential(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name.strip("-")).lower()
    return bool(CREDENTIAL_NAME.search(words) or _OTHER_NAME.search(words))


def _is_credential_flag(word: Any) -> bool:
    return (
        isinstance(word, str) and bool(re.fullmatch(r"-[\w-]+", word)) and _names_credential(word)
    )


def _blanked(value: Any) -> Any:
    """Numbers stay: many a measurement has a name that ends in "token"."""
    if isinstance(value, dict):
        return {scrubbed(key): _blanked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_blanked(each) for each in value]
    return REMOVED if isinstance(value, str) and value else value


def _scrubbed_text(text: str) -> str:
    text = _LOGIN.sub("", text)
    text = _SHAPE.sub(REMOVED, _REST_OF_HEADER.sub(rf"\1{REMOVED}", text))
    kept, done = [], 0
    for named in _NAMED.finditer(text):
        name = next(filter(None, named.groups()))
        if named.end() < done or not _names_credential(name):
            continue
        if secret := _VALUE.match(text, named.end()):
            quote = secret[0][0] if secret[0][0] in "'\"" else ""
            kept += [text[done : secret.start()], quote, REMOVED, quote]
            done = secret.end()
    return "".join(kept) + text[done:]
