"""[aws] in config.toml."""

from pydantic import Field

from inferlab.store.config import CloudTable


class AwsConfig(CloudTable):
    """What is left out is what `inferlab setup aws` makes."""

    key = "aws"

    region: str | None = None
    regions: list[str] = []  # all that have been set up, which is where audits look
    # These three belong to `region`.
    subnets: list[str] = []
    security_group: str | None = None
    bucket: str | None = None
    instance_profile: str | None = None
    hf_token_secret: str | None = None  # its name in Secrets Manager
    failed_grace_minutes: float = Field(default=10, gt=0, le=120)
