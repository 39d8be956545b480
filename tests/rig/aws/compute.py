"""Images, launches and their ends, where moto accepts too much or remembers too little."""

import base64
import re
from datetime import UTC, datetime

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2 import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import StateReason

from tests.rig.aws.door import AwsError
from tests.rig.aws.market import filters_of, zones_selling

AMAZON, IMAGE_GB, MAX_USER_DATA_BYTES = "898082745236", 75, 16_384
IMAGES = {"x86_64": "ami-0d1a0000000000086", "arm64": "ami-0d1a0000000000a64"}
IMAGE_PARAMETER = re.compile(
    "/aws/service/deeplearning/ami/(x86_64|arm64)/base-oss-nvidia-driver-gpu-"
    r"(ubuntu-2[246]\.04|amazon-linux-2023)/latest/ami-id"
)


def user_data_of(call):
    return base64.b64decode(call.parameters.get("UserData", ""))


def passes(call, **values):
    """Whether something with these values, by filter name, passes the call's filters."""
    return all(values.get(name) in wanted for name, wanted in filters_of(call).items())


class Compute:
    def __init__(self):
        self.images = IMAGES
        self._launches = {}  # by region and client token: the parameters and the reservation
        self._spot_requests = []  # of (instance, the launch's parameters)
        self._reservations = []  # of (region, capacity reservation)
        self._instances = {}

    def backend(self, region):
        backend = ec2_backends[DEFAULT_ACCOUNT_ID][region]
        for architecture, image_id in IMAGES.items():
            if image_id not in backend.amis:
                backend.amis[image_id] = Ami(
                    backend,
                    image_id,
                    name=f"Deep Learning Base OSS Nvidia Driver GPU AMI ({architecture})",
                    owner_id=AMAZON,
                    owner_alias="amazon",
                    public=True,
                    architecture=architecture,
                    root_device_type="ebs",
                    region_name=f"{region}a",
                )
        return backend

    def ssm_get_parameter(self, call):
        name = call.parameters["Name"]
        if not (match := IMAGE_PARAMETER.fullmatch(name)):
            return call.ask_moto()
        return {"Parameter": {"Name": name, "Type": "String", "Value": IMAGES[match[1]]}}

    def ec2_describe_images(self, call):
        self.backend(call.region)
        result = call.ask_moto()
        for image in result.get("Images", []):
            if image["OwnerId"] == AMAZON:
                image["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] = IMAGE_GB
        return result

    def ec2_describe_snapshots(self, call):
        snapshots = call.ask_moto().get("Snapshots", [])
        if call.parameters.get("OwnerIds"):
            snapshots = [each for each in snapshots if each["OwnerId"] == DEFAULT_ACCOUNT_ID]
        return {"Snapshots": snapshots}

    def ec2_run_instances(self, call):
        asked, backend = call.parameters, self.backend(call.region)
        token = (call.region, asked.get("ClientToken"))
        if token in self._launches:
            first, result = self._launches[token]
            if first != asked:
                message = "Arguments on this idempotent request are inconsistent."
                raise AwsError("IdempotentParameterMismatch", message)
            for each in result["Instances"]:
                state = self._instances[each["InstanceId"]].instance_state
                each["State"] = {"Name": state.name, "Code": state.code}
            return result
        if call.by != "test":  # a test may launch a stranger's machine from any image
            check_launch(call, backend)
        result = call.ask_moto()
        for each in result["Instances"]:
            instance = self._instances[each["InstanceId"]] = backend.get_instance(
                each["InstanceId"]
            )
            for disk in asked.get("BlockDeviceMappings", []):
                if device := instance.block_device_mapping.get(disk["DeviceName"]):
                    volume = backend.get_volume(device.volume_id)
                    if volume.volume_type == "gp3":
                        volume.iops = disk["Ebs"].get("Iops", 3000)
                        volume.throughput = disk["Ebs"].get("Throughput", 125)
            if instance.lifecycle == "spot":
                instance.spot_instance_request_id = f"sir-{instance.id[-8:]}"
                each["SpotInstanceRequestId"] = instance.spot_instance_request_id
                self._spot_requests.append((instance, asked))
            self.launched(instance, user_data_of(call))
        self._launches[token] = (asked, result)
        return result

    def ec2_describe_instances(self, call):
        tokens = filters_of(call).get("client-token")
        if tokens is None:
            return call.forward()
        filters = {name: each for name, each in filters_of(call).items() if name != "client-token"}
        found = self.backend(call.region).describe_instances(filters=filters)
        wanted = {each.id for each in found if each.instances[0].client_token in tokens}
        everything = call.without_filters().ask_moto().get("Reservations", [])
        return {"Reservations": [each for each in everything if each["ReservationId"] in wanted]}

    def ec2_terminate_instances(self, call):
        backend = self.backend(call.region)
        instances = [backend.get_instance_by_id(each) for each in call.parameters["InstanceIds"]]
        if None in instances:
            raise AwsError("InvalidInstanceID.NotFound", "The instance ID does not exist")
        if call.parameters.get("DryRun"):
            return call.forward()
        changes = []
        for instance in instances:
            before = {"Name": instance.state, "Code": instance.instance_state.code}
            self.end(instance, "Client.UserInitiatedShutdown", "User initiated shutdown")
            after = before if before["Code"] == 48 else {"Name": "shutting-down", "Code": 32}
            changes.append(
                {"InstanceId": instance.id, "PreviousState": before, "CurrentState": after}
            )
        return {"TerminatingInstances": changes}

    def end(self, instance, code, reason, behaviour="terminate"):
        """The first end is the one that is remembered."""
        if instance.state != "terminated":
            self.ended(instance)
            getattr(instance, behaviour)()
            instance.state_reason = StateReason(f"{code}: {reason}", code)

    def ec2_describe_spot_instance_requests(self, call):
        requests = call.ask_moto().get("SpotInstanceRequests", [])
        for instance, asked in self._spot_requests:
            request = spot_request(instance, asked)
            tags = {f"tag:{tag['Key']}": tag["Value"] for tag in request["Tags"]}
            values = tags | {"state": request["State"], "instance-id": instance.id}
            ids = call.parameters.get("SpotInstanceRequestIds", [request["SpotInstanceRequestId"]])
            here = instance.region_name == call.region
            if here and request["SpotInstanceRequestId"] in ids and passes(call, **values):
                requests.append(request)
        return {"SpotInstanceRequests": requests}

    def ec2_create_capacity_reservation(self, call):
        asked = call.parameters
        reservation = asked | {
            "CapacityReservationId": f"cr-{len(self._reservations):017x}",
            "State": "active",
            "TotalInstanceCount": asked["InstanceCount"],
            "AvailableInstanceCount": asked["InstanceCount"],
            "CreateDate": datetime.now(UTC),
        }
        self._reservations.append((call.region, reservation))
        return {"CapacityReservation": reservation}

    def ec2_describe_capacity_reservations(self, call):
        here = [each for region, each in self._reservations if region == call.region]
        return {"CapacityReservations": [r for r in here if passes(call, state=r["State"])]}


def check_launch(call, backend):
    asked = call.parameters
    name, image = asked.get("InstanceType"), backend.amis.get(asked.get("ImageId"))
    if len(user_data_of(call)) > MAX_USER_DATA_BYTES:
        raise AwsError("InvalidParameterValue", "User data is limited to 16384 bytes")
    if len(asked.get("ClientToken", "")) > 64:
        raise AwsError("InvalidParameterValue", "The client token is limited to 64 characters")
    if name not in INSTANCE_TYPES:
        raise AwsError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    if image is None:
        message = f"The image id '[{asked.get('ImageId')}]' does not exist"
        raise AwsError("InvalidAMIID.NotFound", message)
    if image.architecture not in INSTANCE_TYPES[name]["ProcessorInfo"]["SupportedArchitectures"]:
        message = f"The architecture of {name} does not match the AMI's, '{image.architecture}'."
        raise AwsError("InvalidParameterValue", message)
    for disk in asked.get("BlockDeviceMappings", []):
        root = image.owner_id == AMAZON and disk["DeviceName"] == image.root_device_name
        if root and disk["Ebs"].get("VolumeSize", IMAGE_GB) < IMAGE_GB:
            message = f"The volume is smaller than its snapshot, expect size >= {IMAGE_GB}GB"
            raise AwsError("InvalidBlockDeviceMapping", message)
    subnet = asked.get("NetworkInterfaces", [asked])[0].get("SubnetId")
    zone = asked.get("Placement", {}).get("AvailabilityZone")
    if subnet in {each.id for each in backend.describe_subnets()}:
        zone = backend.get_subnet(subnet).availability_zone
    if zone and zone not in zones_selling(call.region).get(name, []):
        raise AwsError("Unsupported", f"{name} is not supported in {zone}.")


def spot_request(instance, asked):
    kind = asked["InstanceMarketOptions"].get("SpotOptions", {}).get("SpotInstanceType", "one-time")
    state, status = "active", "fulfilled"
    if instance.state == "terminated":
        reclaimed = instance.state_reason.code == "Server.SpotInstanceTermination"
        state = "closed" if kind == "one-time" else "open"
        status = "instance-terminated-no-capacity" if reclaimed else "instance-terminated-by-user"
    tags = {each["ResourceType"]: each["Tags"] for each in asked.get("TagSpecifications", [])}
    return {
        "SpotInstanceRequestId": instance.spot_instance_request_id,
        "InstanceId": instance.id,
        "Type": kind,
        "State": state,
        "Status": {"Code": status},
        "LaunchSpecification": {"InstanceType": instance.instance_type},
        "Tags": tags.get("spot-instances-request", []),
    }
