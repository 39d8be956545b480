"""[gcp] in config.toml."""

from pydantic import Field

from inferlab.store.config import CloudTable


class GcpConfig(CloudTable):
    key = "gcp"

    project: str | None = None
    earlier_projects: list[str] = []  # that setup has replaced, where audits still look
    region: str = "us-central1"
    service_account: str | None = None  # that services run as
    hf_token_secret: str | None = None  # its name in Secret Manager
    network: str = "default"  # these two for direct_vpc
    subnetwork: str = "default"
    stop_account: str | None = None  # as which Cloud Tasks deletes a service at its deadline
    failed_grace_minutes: float = Field(default=10, gt=0, le=120)
