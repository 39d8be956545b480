"""Launching and ending EC2 machines: the budget, refusals, crashes and lost replies."""

import base64
import itertools
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from inferlab.lab import setup
from inferlab.lab.keeper import Keeper
from inferlab.lab.lab import Lab
from tests.conftest import DOWNLOADS
from tests.rig import ec2
from tests.rig.ec2 import GEMMA, ORDER, Controllers, running

pytestmark = pytest.mark.anyio

CREATE = ["create", "t4", "--provider", "aws", "--instance-type", "g4dn.xlarge", "--spot"]
CREATE += ["--engine", "vllm", "--model", GEMMA, "--set", "version=0.28.0", "--detach"]
NOTHING = "Nothing of ours is billing"


@pytest.fixture
def lab(aws, monkeypatch, closing):
    ec2.prepare(monkeypatch, closing, DOWNLOADS)
    aws.calls.clear()
    return Lab.from_environment()


def user_data(call):
    sent = call.parameters["UserData"]
    return sent if sent.startswith("#!") else base64.b64decode(sent).decode()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


async def test_with_no_budget_nothing_is_asked_of_aws(assistant, aws):
    refusal = await assistant.refusal("create_instance", **ORDER)

    assert "inferlab setup budget" in refusal and NOTHING in refusal
    assert aws.calls == []


async def test_a_launch_is_closed_encrypted_tagged_and_priced(assistant, aws, lab, tmp_path):
    box = await assistant.create_instance(**ORDER, spot=True)

    (call,) = aws.called("RunInstances")
    sent, minutes = call.parameters, box.terms.install_minutes + 60
    assert (box.state, box.account, box.region) == ("installing", "123456789012", "us-east-1")
    assert (box.usd_per_hour, box.terms.zone) == (0.3559, "us-east-1c")
    disk = box.terms.disk_gb * 0.08 / 730 + 0.005
    assert box.worst_case_usd == pytest.approx((0.526 + disk) * (minutes + 2) / 60, abs=1e-3)
    assert box.billing.usd_per_hour == pytest.approx(0.3559 + disk, abs=1e-5)
    assert lab.ledger.spending().reserved_usd == box.worst_case_usd
    assert sent["ImageId"] == aws.images["x86_64"]
    assert sent["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert sent["MetadataOptions"]["HttpTokens"] == "required"
    assert sent["InstanceMarketOptions"]["SpotOptions"]["SpotInstanceType"] == "one-time"
    (root,) = sent["BlockDeviceMappings"]
    assert root["Ebs"]["Encrypted"] and root["Ebs"]["DeleteOnTermination"]
    assert root["Ebs"]["VolumeSize"] == box.terms.disk_gb > 75 + 2 * 10
    (group,) = aws.client("ec2").describe_security_groups(GroupIds=sent["SecurityGroupIds"])[
        "SecurityGroups"
    ]
    assert group["IpPermissions"] == []

    script = user_data(call)
    parts = [script, *re.findall(r"(?s)<<'END'\n(#!.*?)END\n", script)]
    for number, part in enumerate(parts):
        (tmp_path / f"{number}.sh").write_text(part)
    shellcheck = Path(sys.executable).with_name("shellcheck")
    checked = subprocess.run([shellcheck, *tmp_path.glob("*.sh")], capture_output=True, text=True)
    assert len(parts) == 4 and checked.returncode == 0, checked.stdout

    again = await assistant.create_instance(**ORDER, spot=True)
    assert again.terms.machine == box.terms.machine and len(aws.instances()) == 1
    assert "different spot" in await assistant.refusal("create_instance", **ORDER)

    ended = await assistant.terminate_instance(instance="t4")
    assert "none of its disks is left" in ended.summary and "billing" not in ended
    spending = lab.ledger.spending()
    assert (spending.reserved_usd, spending.settled_usd) == (0, ended.cost_usd)
    assert 0.3559 / 60 < ended.cost_usd < box.worst_case_usd / 4


async def test_the_plan_for_g5g_needs_a_build_and_swap_even_with_no_account(assistant):
    arm = {"provider": "aws", "instance_type": "g5g.xlarge", "engine": "vllm", "model": GEMMA}

    plan = await assistant.plan_deployment(**arm)
    intel = await assistant.plan_deployment(**arm | {"instance_type": "g4dn.xlarge"})

    assert {"image_lacks_arch", "needs_swap", "needs_patch", "recorded_price"} <= {*plan.codes}
    assert "from source" in plan.finding("image_lacks_arch").next_step
    assert (plan.fits, plan.usd_per_hour, intel.usd_per_hour) == (True, 0.42, 0.526)
    assert not {"image_lacks_arch", "needs_swap"} & {*intel.codes}
    assert plan.install_minutes > 4 * 60 > 20 > intel.install_minutes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ttl_minutes": 5}, "The install may take"),
        ({"ttl_minutes": 9000}, r"\$50.00 of the \$50.00 budget is left"),
        ({"instance_type": "g4dn.xlarg"}, "Did you mean 'g4dn.xlarge'"),
        ({"instance_type": None}, "needs an instance_type"),
        ({"instance_type": "g6f.4xlarge"}, "GRID"),
        ({"disk_gb": 20}, "image alone takes 75 GB"),
        ({"model": "/models/mine"}, "starts empty"),
        ({"model": "acme/missing"}, "acme/missing"),
        ({"usd_per_hour": 0.01}, "its own price"),
        ({"region": "eu-west-1"}, "inferlab setup aws"),
        ({"provider": "local"}, "instance_type has no meaning"),
    ],
)
async def test_what_cannot_work_is_refused_before_a_launch(assistant, aws, lab, change, cause):
    refusal = await assistant.refusal("create_instance", **ORDER | change)

    assert re.search(cause, refusal) and NOTHING in refusal
    assert not aws.called("RunInstances") and lab.ledger.live() == []


async def test_an_unknown_price_is_refused(assistant, aws, lab):
    del aws.prices["g4dn.xlarge"]

    assert "price of g4dn.xlarge is unknown" in await assistant.refusal("create_instance", **ORDER)
    assert not aws.called("RunInstances")


@pytest.mark.parametrize(
    ("operation", "code", "status", "cause"),
    [
        ("*", "ExpiredToken", 400, "expired. Sign in"),
        ("RunInstances", "UnauthorizedOperation", 403, "denied ec2:RunInstances.*--policy"),
        ("RunInstances", "VcpuLimitExceeded", 400, "on-demand vCPU quota.*check_quotas"),
        ("RunInstances", "InsufficientInstanceCapacity", 500, "no on-demand capacity.*1a, "),
        ("RunInstances", "RequestLimitExceeded", 503, "throttling.*Wait"),
        ("RunInstances", "VPCIdNotSpecified", 400, "no default VPC.*create-default-vpc"),
        ("PutObject", "AccessDenied", 403, "denied s3:PutObject"),
    ],
)
async def test_each_no_has_its_cause_and_frees_the_budget(
    assistant, aws, lab, operation, code, status, cause
):
    aws.fail(operation, code, status)

    refusal = await assistant.refusal("create_instance", **ORDER)

    assert re.search(cause, refusal) and NOTHING in refusal
    assert aws.instances() == [] and lab.ledger.spending().committed_usd == 0


async def test_missing_credentials_are_named(assistant, aws, lab, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name)

    refusal = await assistant.refusal("create_instance", **ORDER)

    assert "No AWS credentials" in refusal and "aws login" in refusal and NOTHING in refusal


async def test_a_full_zone_gives_way_to_the_next_cheapest(assistant, aws, lab):
    aws.spot_prices["g4dn.xlarge"] = {"us-east-1a": 0.40, "us-east-1b": 0.30, "us-east-1c": 0.35}
    aws.fail("RunInstances", "InsufficientInstanceCapacity", 500, times=1)

    box = await assistant.create_instance(**ORDER, spot=True)

    assert (box.terms.zone, box.usd_per_hour) == ("us-east-1c", 0.35)
    assert box.terms.zones_without_capacity == ["us-east-1b"]
    assert len({call.parameters["ClientToken"] for call in aws.called("RunInstances")}) == 2
    assert len(aws.instances()) == 1


async def test_a_launch_with_no_answer_stays_on_the_books(assistant, aws, lab):
    aws.lose_reply("RunInstances", times=1)
    aws.fail("RunInstances", "ExpiredToken", when=lambda _: bool(aws.instances()))

    refusal = await assistant.refusal("create_instance", **ORDER)

    assert "may have started" in refusal and "Billing: $0.5" in refusal
    aws.mend()
    await assistant.terminate_instance(instance="t4")
    assert len(aws.instances()) == 1 and running(aws) == []
    assert lab.ledger.spending().settled_usd > 0


@pytest.mark.parametrize("fault", ["kill before", "kill after", "lose reply"])
def test_no_crash_or_lost_reply_leaks_a_machine(aws, lab, closing, fault):
    controller = closing(Controllers())
    count, struck = itertools.count(), []

    def strike(call):
        if due := next(count) == nth:
            struck.append(call.operation)
            if fault != "lose reply":
                os.kill(controller.pid, signal.SIGKILL)
        return due

    nth = -1
    assert controller.run(*CREATE) == controller.run("terminate", "t4") == 0  # fills the caches
    hooks = aws.before if fault == "kill before" else aws.after
    for nth in itertools.count():  # noqa: B007
        before = len(struck)
        for command in (CREATE, ["terminate", "t4"]):
            count = itertools.count()
            if fault == "lose reply":
                aws.lose_reply("*", when=strike)
            else:
                hooks.append(strike)
            controller.run(*command)
            aws.mend()
            hooks.clear()
            assert len(running(aws)) <= len(lab.ledger.live()) <= 1

            assert controller.run(*command) == 0

            if command is CREATE:
                (machine,), (known,) = running(aws), lab.ledger.live()
                assert known.rental.terms["machine"] == machine["InstanceId"]
                assert f"echo {known.deadline!r}" in user_data(aws.called("RunInstances")[-1])
        assert running(aws) == [] == lab.ledger.live()
        if len(struck) == before:
            break

    assert {"RunInstances", "PutObject", "TerminateInstances", "DescribeVolumes"} <= {*struck}
    assert len(aws.instances()) == nth + 2 and lab.ledger.spending().reserved_usd == 0


def test_two_callers_cannot_both_take_the_last_of_the_budget(aws, lab):
    setup.set_budget(lab, 1)

    def create(name):
        argv = [sys.executable, "-m", "inferlab.cli", "create", name, *CREATE[2:]]
        return subprocess.run(argv, capture_output=True, text=True)

    with ThreadPoolExecutor() as threads:
        outcomes = sorted(threads.map(create, "abc"), key=lambda done: done.returncode)

    assert [done.returncode for done in outcomes] == [0, 2, 2]
    assert all("budget is left" in done.stderr for done in outcomes[1:])
    assert len(aws.instances()) == 1 and lab.ledger.spending().committed_usd <= 1


async def test_a_stranger_s_machine_is_listed_and_left_alone(assistant, aws, lab):
    client = aws.client("ec2")
    launch = {"ImageId": aws.images["x86_64"], "InstanceType": "g4dn.xlarge"}
    stranger = client.run_instances(**launch, MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]
    loose = client.create_volume(Size=100, AvailabilityZone="us-east-1a")["VolumeId"]

    refusal = await assistant.refusal("terminate_instance", instance=stranger)
    audit = await assistant.audit_billables()

    assert "does not carry inferlab's tags" in refusal and len(running(aws)) == 1
    assert audit.status == "leftovers"
    assert [(item.id, item.ours) for item in audit["items"]] == [(stranger, False), (loose, False)]


@pytest.mark.parametrize("by", ["instance", "id"])
async def test_a_machine_is_found_and_ended_when_the_ledger_is_lost(assistant, aws, lab, by):
    await assistant.create_instance(**ORDER)
    (lab.home / "ledger.sqlite").unlink()

    (item,) = (await assistant.audit_billables())["items"]
    await assistant.terminate_instance(instance=item[by])

    assert (item.instance, item.ours, item.usd_per_hour > 0.5) == ("t4", True, True)
    assert running(aws) == [] and (await assistant.audit_billables()).status == "clean"


async def test_an_unreachable_aws_is_never_taken_for_an_ended_machine(assistant, aws, lab):
    await assistant.create_instance(**ORDER)
    aws.unplug()

    assert (await assistant.audit_billables()).status == "unknown"
    refusal = await assistant.refusal("terminate_instance", instance="t4")
    listed = await assistant.list_instances()

    assert "was not terminated" in refusal and "Billing: $0.5" in refusal
    assert listed.codes == ["host_unreachable"] and listed.billing.instances == ["t4"]


async def test_the_keeper_ends_a_machine_that_missed_its_deadline(assistant, aws, lab):
    box = await assistant.create_instance(**ORDER)  # which never runs its user data
    keeper, (instance,) = Keeper(lab), lab.ledger.live()

    keeper.tend(instance, time.time())
    keeper.tend(instance, seconds(box.deadline) - 60)
    assert len(running(aws)) == 1
    keeper.tend(instance, seconds(box.deadline) + 90)

    assert running(aws) == []
    assert "deadline" in (await assistant.get_install_progress(instance="t4")).next_step
