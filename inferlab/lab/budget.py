"""The cap on what is spent in clouds. Only the user can set it."""

from collections.abc import Iterator
from contextlib import contextmanager

from inferlab.core.errors import LabError
from inferlab.lab.lab import Lab
from inferlab.store.ledger import OverBudgetError, Spending


def require(lab: Lab) -> None:
    config = lab.config
    if not config.budget_usd:
        raise LabError(
            "No cloud budget is set, so inferlab will not spend anything.",
            "Only the user can set one: by running `inferlab setup budget 20`, or with "
            f"budget_usd = 20 at the top of {config.path}.",
        )


@contextmanager
def reserving(lab: Lab) -> Iterator[float]:
    """Gives the budget, for a change to the ledger that must stay within it."""
    budget_usd = lab.config.budget_usd
    try:
        yield budget_usd
    except OverBudgetError as error:
        raise _refusal(budget_usd, error.before, error.more_usd) from error


def check(lab: Lab, more_usd: float) -> None:
    """Refuses what a reservation would refuse now, and reserves nothing."""
    require(lab)
    if (spending := lab.ledger.spending()).committed_usd + more_usd > lab.config.budget_usd:
        raise _refusal(lab.config.budget_usd, spending, more_usd)


def _refusal(budget_usd: float, before: Spending, more_usd: float) -> LabError:
    return LabError(
        f"This could cost ${more_usd:,.2f} more, and "
        f"${max(0, budget_usd - before.committed_usd):,.2f} of the ${budget_usd:,.2f} budget "
        f"is left: ${before.settled_usd:,.2f} is spent, ${before.reserved_usd:,.2f} reserved.",
        "Shorten ttl_minutes, choose a cheaper type, or end an instance or a study. Only the user "
        "can raise the budget, with `inferlab setup budget`.",
    )
