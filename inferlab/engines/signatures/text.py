"""The part of a log that is worth reading."""

import re

_TERMINAL_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# Each is printed once a start. Ollama's log holds llama.cpp's, so the first that is found decides.
_BEGAN = (
    r"non-default args: ",
    r"Initializing a V1 LLM engine",
    r"server_args=(?:ServerArgs\(|\{)",
    r'msg="server config"',
    r"system_info: n_threads",
)
_ENDED = re.compile(
    r"Application shutdown complete|Finished server process|Engine core initialization failed"
    r"|cleaning up before exit|exiting due to model loading error"
)
READY = re.compile(
    r"Application startup complete|The server is fired up|: model loaded"
    r"|llama(?:-server| runner) started in|Server listening on http"
)


def readable(log: str) -> str:
    """Without the colours and spinners that engines write even to a file."""
    return _TERMINAL_CONTROL.sub("", log.replace("\r\n", "\n").replace("\r", "\n"))


def last_start(log: str) -> str:
    """A restarted container appends to its log, and what an earlier start said is over."""
    for marker in _BEGAN:
        if starts := [match.start() for match in re.finditer(marker, log)]:
            *earlier, latest = starts
            # A start's first lines precede its marker, so the end of the one before is a truer cut.
            if ends := list(_ENDED.finditer(log, earlier[-1] if earlier else 0, latest)):
                return log[ends[-1].end() :].partition("\n")[2]
            return log[log.rfind("\n", 0, latest) + 1 :] if earlier else log
    return log


def line_at(log: str, position: int) -> str:
    """The line around a position, cut to a length that fits a reply."""
    start = max(log.rfind("\n", 0, position) + 1, position - 100)
    return log[start : start + 300].partition("\n")[0]
