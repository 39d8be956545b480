"""One worker's share of a trial. Together, the shares are what a single process would send."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ..jobs import Schema

T = TypeVar("T")


class Share(Schema, frozen=True):
    worker: int = 0
    workers: int = 1

    def of(self, total: int) -> range:
        """Its places among `total`, which are dealt out like cards."""
        return range(self.worker, total, self.workers)

    def dealt(self, items: Iterable[T]) -> Iterator[tuple[int, T]]:
        """Its items, each with its place among all."""
        return itertools.islice(enumerate(items), self.worker, None, self.workers)

    def request_numbers(self, users: int) -> Iterator[int]:
        """The places of its requests in a closed loop, where each round has one for each user."""
        if self.workers == 1:
            return itertools.count()
        # Shifted each round, or one worker could be dealt the same few prompts for ever.
        return (
            turn * users + (user + turn) % users
            for turn in itertools.count()
            for user in self.of(users)
        )
