"""What only the user may do: prepare a cloud account, and set the budget. No tool calls this."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from inferlab.core.errors import LabError
from inferlab.core.results import Result
from inferlab.lab.budget import held_by
from inferlab.lab.lab import Lab
from inferlab.providers.aws.policy import operator_policy
from inferlab.store.config_edit import set_key

if TYPE_CHECKING:  # each loads its cloud's SDK
    from inferlab.providers.aws.onboarding import CloudSetup
    from inferlab.providers.cloudrun.onboarding import GcpSetup

R = TypeVar("R", bound=Result)

_NO_BUDGET = "No cloud machine is launched until `inferlab setup budget USD` sets a budget."


class Budget(Result):
    budget_usd: float
    spent_usd: float
    reserved_usd: float
    left_usd: float
    studies: list[str]  # that hold a part of what is reserved


def set_up_aws(
    lab: Lab,
    region: str | None = None,
    hf_token_env: str | None = None,
    hf_token_secret: str | None = None,
) -> "CloudSetup":
    from inferlab.providers.aws.onboarding import set_up

    return _then_a_budget(lab, set_up(lab.config.path, region, hf_token_env, hf_token_secret))


def undo_aws(lab: Lab, region: str | None, agreed: Callable[[str], bool]) -> "CloudSetup":
    from inferlab.providers.aws.onboarding import take_down

    return take_down(lab.config.path, region, agreed)


def aws_policy(lab: Lab) -> dict[str, Any]:
    return operator_policy(lab.config.aws)


def set_up_gcp(
    lab: Lab, project_id: str | None, region: str | None, stop_account: str | None
) -> "GcpSetup":
    from inferlab.providers.cloudrun.onboarding import set_up

    return _then_a_budget(lab, set_up(lab.config.path, project_id, region, stop_account))


def set_budget(lab: Lab, usd: float) -> Budget:
    """The budget caps all that was ever spent, plus what running machines may still spend."""
    if not 0 <= usd < math.inf:
        raise LabError(f"{usd} cannot be a budget.", "Give dollars, such as 20, or 0 for none.")
    set_key(lab.home / "config.toml", "budget_usd", int(usd) if usd == int(usd) else usd)
    try:
        return budget(lab)
    except LabError as error:
        raise LabError(f"The budget was saved. {error.cause}", error.next_step) from error


def budget(lab: Lab) -> Budget:
    studies = held_by(lab)
    cap, spending = lab.config.budget_usd, lab.ledger.spending()
    left = max(0.0, cap - spending.settled_usd - spending.reserved_usd)
    used_up = "It is used up, so nothing can be launched or extended. What runs goes on."
    return Budget(
        budget_usd=cap,
        spent_usd=spending.settled_usd,
        reserved_usd=spending.reserved_usd,
        left_usd=left,
        studies=studies,
        next_step=None if left else used_up if cap else _NO_BUDGET,
    )


def _then_a_budget(lab: Lab, done: R) -> R:
    done.next_step = done.next_step or (None if lab.config.budget_usd else _NO_BUDGET)
    return done
