"""The bucket through which files pass between this machine and one in EC2."""

from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path

from inferlab.agent.files import write_atomically
from inferlab.providers.aws.account import Account
from inferlab.providers.aws.errors import AwsError

_ABSENT = ("NoSuchKey", "NoSuchBucket", "404")


@dataclass(frozen=True)
class Stored:
    content: bytes
    age_s: float  # by AWS's own clock


@dataclass(frozen=True)
class Bucket:
    account: Account
    name: str
    owner: str  # names are shared by all accounts, so a stranger could have taken this one

    def put(self, key: str, content: bytes) -> None:
        self.account.call("s3", "put_object", **self._where, Key=key, Body=content)

    def get(self, key: str) -> Stored | None:
        try:
            reply = self.account.call("s3", "get_object", **self._where, Key=key)
        except AwsError as error:
            if error.code in _ABSENT:
                return None
            raise
        now = parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"])
        return Stored(reply["Body"], (now - reply["LastModified"]).total_seconds())

    def delete(self, key: str) -> None:
        self.account.call("s3", "delete_object", **self._where, Key=key)

    def sizes(self, prefix: str) -> dict[str, int]:
        try:
            listed = self.account.pages(
                "s3", "list_objects_v2", "Contents", **self._where, Prefix=prefix
            )
        except AwsError as error:
            if error.code in _ABSENT:
                return {}
            raise
        return {entry["Key"].removeprefix(prefix): entry["Size"] for entry in listed}

    def copy(self, prefix: str, into: Path, leave: str) -> None:
        """Bring what has changed. A trial's own file says that it is whole, so it goes last."""
        for name, size in sorted(self.sizes(prefix).items(), key=lambda x: x[0].endswith(".json")):
            path = (into / name).resolve()
            wanted = name != leave and path.is_relative_to(into)
            changed = not path.exists() or path.stat().st_size != size
            if wanted and changed and (stored := self.get(prefix + name)):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, stored.content)

    @property
    def _where(self) -> dict[str, str]:
        return {"Bucket": self.name, "ExpectedBucketOwner": self.owner}
