"""What only the user may do: prepare a cloud account, and set the budget. No tool calls this."""

import math
import os
import re
from collections.abc import Callable
from typing import Any

from inferlab.core.errors import LabError
from inferlab.core.prerequisites import Check
from inferlab.core.results import Result
from inferlab.core.settings import VARIABLE_NAME
from inferlab.lab.lab import Lab
from inferlab.providers.aws.policy import TOKEN_SECRET, operator_policy
from inferlab.store.config import AwsConfig, GcpConfig
from inferlab.store.config_edit import set_in_table, set_key

_NO_BUDGET = "No cloud machine is launched until `inferlab setup budget USD` sets a budget."
_SERVICE_ACCOUNT = re.compile(r"[a-z0-9-]+@[a-z0-9.-]+\.gserviceaccount\.com")


class CloudSetup(Result):
    account: str
    region: str
    pieces: list[str]
    policy: dict[str, Any] | None = None  # the least that the tools need


class GcpSetup(Result):
    ok: bool  # everything that is needed was seen to be there
    project: str
    region: str
    checks: list[Check]
    notes: list[str]


class Budget(Result):
    budget_usd: float
    spent_usd: float
    reserved_usd: float
    left_usd: float


def set_up_aws(
    lab: Lab,
    region: str | None = None,
    hf_token_env: str | None = None,
    hf_token_secret: str | None = None,
) -> CloudSetup:
    from inferlab.providers.aws import footing, setup
    from inferlab.providers.aws.account import Account

    if hf_token_env is not None and hf_token_secret is not None:
        raise LabError("--hf-token-env and --hf-token-secret both give the token.", "Give one.")
    token = None if hf_token_env is None else _token_in(hf_token_env)
    path, config = lab.config.path, lab.config.aws or AwsConfig()
    if secret := TOKEN_SECRET if token else hf_token_secret:
        config = config.model_copy(update={"hf_token_secret": secret})
    account = Account(config, region)
    account_id = account.id
    if hf_token_secret is not None and not footing.find_secret(account, hf_token_secret):
        raise LabError(  # the name is not echoed: it may be the token itself
            f"Secrets Manager has no secret of that name in {account.region}.",
            "Check the name and the region, or let --hf-token-env make the secret.",
        )

    # Written first, so that the audit looks at AWS even if this stops halfway.
    has_own = config.region or config.subnets or config.security_group or config.bucket
    default_region = Account(config).region if has_own else account.region
    set_in_table(path, "aws", "region", default_region)
    set_in_table(path, "aws", "regions", sorted({*config.regions, account.region}))
    account = Account(config.model_copy(update={"region": default_region}), account.region)
    pieces = setup.make(account, token)
    if secret:
        set_in_table(path, "aws", "hf_token_secret", secret)
    return CloudSetup(
        account=account_id,
        region=account.region,
        pieces=[*pieces, f"The default region is {default_region}, under [aws] in {path}."],
        policy=operator_policy(config, account_id),
        next_step=None if lab.config.budget_usd else _NO_BUDGET,
    )


def undo_aws(lab: Lab, region: str | None, agreed: Callable[[str], bool]) -> CloudSetup:
    from inferlab.providers.aws.account import Account
    from inferlab.providers.aws.undo import undo

    config = lab.config.aws or AwsConfig()
    account = Account(config, region)
    pieces = undo(account, agreed)
    if config.hf_token_secret == TOKEN_SECRET and account.region == Account(config).region:
        set_in_table(lab.config.path, "aws", "hf_token_secret", None)
    if account.region in config.regions:
        left = [each for each in config.regions if each != account.region]
        set_in_table(lab.config.path, "aws", "regions", left or None)
    if lab.config.aws:
        pieces.append(f"[aws] stays in {lab.config.path}, so audits still look at AWS.")
    return CloudSetup(account=account.id, region=account.region, pieces=pieces)


def aws_policy(lab: Lab) -> dict[str, Any]:
    return operator_policy(lab.config.aws)


def set_up_gcp(
    lab: Lab, project_id: str | None, region: str | None, stop_account: str | None
) -> GcpSetup:
    from inferlab.providers.cloudrun import setup, shapes
    from inferlab.providers.cloudrun.project import Project

    path, config = lab.config.path, lab.config.gcp or GcpConfig()
    if stop_account is not None:
        stop_account = stop_account.strip().removeprefix("serviceAccount:")
        if not _SERVICE_ACCOUNT.fullmatch(stop_account):
            raise LabError(
                f"{stop_account[:80]!r} is not a service account's address.",
                "Give one like inferlab-stop@PROJECT.iam.gserviceaccount.com. "
                "`gcloud iam service-accounts create inferlab-stop` makes it.",
            )
        config = config.model_copy(update={"stop_account": stop_account})
    project = Project(config, region, project_id)
    shapes.check_region(project.region)
    checks = [setup.check_project(project), *setup.check_access(project)]
    earlier = {*config.earlier_projects, config.project or project.id} - {project.id}
    set_in_table(path, "gcp", "earlier_projects", sorted(earlier) or None)
    set_in_table(path, "gcp", "project", project.id)
    set_in_table(path, "gcp", "region", project.region)
    notes = [f"These are now the defaults, under [gcp] in {path}, and audits look there."]
    if config.stop_account:
        checks.append(queue := setup.check_stop(project, make=bool(stop_account)))
        if queue.state == "ok":
            set_in_table(path, "gcp", "stop_account", config.stop_account)
            notes.append(setup.stop_account_needs(project))
        elif stop_account:
            notes.append("The stop account was not recorded.")
    ok = all(check.state == "ok" for check in checks if check.needed)
    next_step = None if lab.config.budget_usd else _NO_BUDGET
    return GcpSetup(
        ok=ok,
        project=project.id,
        region=project.region,
        checks=checks,
        notes=notes,
        next_step=next_step if ok else "Cure what is needed, then run this again.",
    )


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
    cap, spending = lab.config.budget_usd, lab.ledger.spending()
    left = max(0.0, cap - spending.settled_usd - spending.reserved_usd)
    used_up = "It is used up, so nothing can be launched or extended. What runs goes on."
    return Budget(
        budget_usd=cap,
        spent_usd=spending.settled_usd,
        reserved_usd=spending.reserved_usd,
        left_usd=left,
        next_step=None if left else used_up if cap else _NO_BUDGET,
    )


def _token_in(variable: str) -> str:
    if VARIABLE_NAME.fullmatch(variable) and (token := os.environ.get(variable, "").strip()):
        return token
    raise LabError(  # the name is not echoed: it may be the token itself
        "The variable named by --hf-token-env is not set, or is empty.",
        "Export the token, and give the variable's name with no $, as in --hf-token-env HF_TOKEN.",
    )
