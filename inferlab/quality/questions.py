"""A question as it is asked and marked. A run keeps its own copy of each."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from inferlab.agent.jobs import Ask, Schema

# A model can only use the format if it is told of it.
ASK_FOR = {
    "number": "\n\nWork it out step by step, then end with a line of the form: #### <number>",
    "text": "\n\nEnd your reply with a line of the form: #### <answer>",
    "call": "",
}


class Question(Schema, frozen=True):
    line: int  # in the file that it came from
    text: str
    kind: Literal["number", "text", "call"]
    accepted: list[Any]  # any one of these is correct
    function: dict[str, Any] | None = None  # as BFCL describes it
    id: str = ""

    def ask(self, tools: list[dict[str, Any]]) -> Ask:
        return Ask(self.id, [{"role": "user", "content": self.text + ASK_FOR[self.kind]}], tools)


def with_ids(questions: Iterable[Question]) -> list[Question]:
    """An id follows from what is asked, so that two runs can be paired whatever their order."""
    seen: Counter[str] = Counter()
    named = []
    for question in questions:
        asked = msgspec.json.encode([question.text, question.function], order="sorted")
        digest = hashlib.sha256(asked).hexdigest()[:12]
        seen[digest] += 1
        name = digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
        named.append(msgspec.structs.replace(question, id=name))
    return named
