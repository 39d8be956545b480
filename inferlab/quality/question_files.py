"""A user's questions and answers, from a .csv, .tsv, .jsonl or .json file."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from inferlab.core.errors import LabError
from inferlab.quality.final_answers import as_number
from inferlab.quality.questions import Question
from inferlab.workloads.prompt_files import _json_rows
from inferlab.workloads.tables import Table, bad_line, excerpt, plain_name

# In order of preference.
QUESTION_NAMES = ("question", "questions", "prompt", "problem", "query", "input", "q")
ANSWER_NAMES = (
    *("expectedanswer", "correctanswer", "answer", "answers", "expected", "expectedoutput"),
    *("target", "groundtruth", "reference", "solution", "output", "a"),
)
JSON_ROW = 'Write each row as {"question": "...", "answer": "..."}.'

Row = tuple[int, Any, Any]  # line, question, answer


def read_questions(path: Path) -> list[Question]:
    """In the file's order. There is at least one."""
    if (read := READERS.get(path.suffix.lower())) is None:
        raise LabError(
            f"{excerpt(str(path))} is neither a suite nor a kind of file that holds questions.",
            f"Give gsm8k, bfcl, or a file whose name ends in one of {', '.join(READERS)}.",
        )
    if not (questions := [_question(path, *row) for row in read(path)]):
        raise LabError(f"{path} holds no questions.", "Add at least one.")
    return questions


def _pick(names: Iterable[str]) -> list[str] | None:
    """The names of the question and of the answer, if both are there."""
    present = set(names)
    picked = [
        [name for name in known if name in present] for known in (QUESTION_NAMES, ANSWER_NAMES)
    ]
    return [each[0] for each in picked] if all(picked) else None


def _from_table(path: Path) -> Iterator[Row]:
    table = Table(path)
    header = table.find_header(lambda names: _pick(names) is not None)
    if header is None:
        raise LabError(
            f"{path} has no header that names a question column and an answer column.",
            "Start the table with a header row that names question, answer.",
        )
    for line, (question, answer) in table.select(header, _pick(header.names) or []):
        yield line, question, answer


def json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    try:
        yield from _json_rows(path)
    except LabError as error:
        if "not valid JSON" in error.cause:
            raise LabError(error.cause, "Write one JSON object on each line.") from None
        raise


def _from_json(path: Path) -> Iterator[Row]:
    for line, row in json_rows(path):
        values = {plain_name(k): v for k, v in row.items()} if isinstance(row, dict) else {}
        if (names := _pick(values)) is None:
            raise bad_line(path, line, "the row lacks a question or an answer.", JSON_ROW)
        yield line, values[names[0]], values[names[1]]


READERS = {".csv": _from_table, ".tsv": _from_table, ".jsonl": _from_json, ".json": _from_json}


def _question(path: Path, line: int, text: Any, answer: Any) -> Question:
    accepted = [_answer_text(each) for each in (answer if isinstance(answer, list) else [answer])]
    if not (isinstance(text, str) and text.strip()):
        raise bad_line(path, line, "the row has no question.", "Fill it in or delete the row.")
    if not (accepted and all(accepted)):
        raise bad_line(path, line, "the row has no answer.", "Give text or a number, or delete it.")
    try:
        "".join([text, *accepted]).encode()
    except UnicodeEncodeError:
        cause = r"the row holds half of a surrogate pair, such as \ud83d, as a cut emoji leaves."
        raise bad_line(path, line, cause, "Delete that escape or complete it.") from None
    numeric = all(as_number(each) is not None for each in accepted)
    return Question(line, text.strip(), "number" if numeric else "text", accepted)


def _answer_text(answer: Any) -> str:
    if isinstance(answer, str):
        return answer.rpartition("####")[2].strip()  # a worked solution ends as GSM8K's do
    if isinstance(answer, bool):
        return str(answer).lower()
    return f"{Decimal(str(answer)):f}" if isinstance(answer, int | float) else ""
