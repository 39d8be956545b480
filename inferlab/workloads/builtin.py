"""Built-in prompts. They ask for long answers, because some engines cannot be made to go on."""

import random

from inferlab.agent.jobs import Prompt

# One common word each, so that all prompts have the same number of tokens.
_TOPICS = """science music trade medicine farming education travel art money writing cities
    language energy water food sport law building computers weather forests ships clothing
    theatre maps roads books games time light oceans machines"""
_ASK = "Write a very long, detailed essay on the history of {}."

_WHO = "teacher farmer doctor captain writer student engineer painter merchant scientist"
_KIND = "young old quiet careful busy patient famous local curious tired"
_DID = "found described measured studied repaired painted visited recorded examined remembered"
_WHAT = "bridge garden engine letter machine window boat tower library map road clock"
_WHERE = "river market station forest coast village harbor school valley castle"
_WHEN = "winter morning storm festival harvest evening summer journey"


def builtin_prompts() -> list[Prompt]:
    return [Prompt([{"role": "user", "content": _ASK.format(topic)}]) for topic in _TOPICS.split()]


def filler(words: int) -> str:
    """At least this many words of plain prose, the same every time.

    Sentences are drawn afresh: a repeated passage would flatter n-gram speculation, and
    random words send small models into loops.
    """
    choose = random.Random(0).choice
    slots = [each.split() for each in (_KIND, _WHO, _DID, _WHAT, _WHERE, _WHEN)]
    sentence = "The {} {} {} the {} near the {} during the {}."
    sentences = -(-words // len(sentence.split()))
    return " ".join(sentence.format(*map(choose, slots)) for _ in range(sentences))
