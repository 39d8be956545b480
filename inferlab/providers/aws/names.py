"""What marks a thing in an account as inferlab's."""

OURS = "inferlab"  # a tag's key, with the value "true"; also the security group's name
ID_TAG = "inferlab:id"
NAME_TAG = "inferlab:name"
ROLE = "inferlab-instance"  # and its instance profile


def bucket_name(account: str, region: str) -> str:
    return f"inferlab-{account}-{region}"


def tags_of(resource: dict[str, object]) -> dict[str, str]:
    tags = resource.get("Tags") or resource.get("TagSet")
    return {tag["Key"]: tag["Value"] for tag in tags} if isinstance(tags, list) else {}


def is_ours(resource: dict[str, object]) -> bool:
    return tags_of(resource).get(OURS) == "true"
