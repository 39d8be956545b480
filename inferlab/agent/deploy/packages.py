"""Private conda-forge environments, with no conda on the machine."""

import asyncio
import json
import shutil
from pathlib import Path
from typing import cast

from ..errors import LabError
from ..files import making, write_atomically
from ..jobs import InstallPackage
from .fetch import Progress, require_space

UNPACKED_SIZE_RATIO = 5


def install_package(step: InstallPackage, progress: Progress) -> dict[str, str]:
    """Returns the `version` and `build` of the package that the prefix holds."""
    prefix = Path(step.prefix)
    receipt = prefix / "inferlab.json"  # written last: a prefix without it is half made
    with making(prefix):
        if not receipt.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            write_atomically(receipt, json.dumps(asyncio.run(_install(step, progress))).encode())
    installed: dict[str, str] = json.loads(receipt.read_text())
    return installed


async def _install(step: InstallPackage, progress: Progress) -> dict[str, str]:
    import rattler
    from rattler.exceptions import SolverError

    cache = Path(step.cache)
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    machine = rattler.VirtualPackage.detect()
    progress(f"finding {step.package} on conda-forge", None)
    try:
        for spec in step.specs:
            try:
                records = await rattler.solve(
                    ["conda-forge"], [spec], gateway=gateway, virtual_packages=machine
                )
                break
            except SolverError as error:
                unsolved = " ".join(str(error).split())[:300]
        else:
            raise LabError(
                f"conda-forge has no build of {step.specs[-1]} for this machine: {unsolved}",
                "Ask for another version, or put your own build on PATH.",
            )
        (main,) = (record for record in records if record.name.normalized == step.package)
        sizes = {record.name.normalized: record.size or 0 for record in records}
        total = sum(sizes.values())
        require_space(Path(step.prefix).parent, total * UNPACKED_SIZE_RATIO, step.package)
        label = f"{step.package} {main.version}, {total / 1e6:,.0f} MB"

        class Reporter:  # rattler calls those of its hooks that exist
            linked = 0

            def on_link_start(self, operation: int, package_name: str) -> int:
                self.linked += sizes.get(package_name, 0)
                progress(label, self.linked / (total or 1))
                return operation

        progress(label, 0.0)
        await rattler.install(
            records,
            step.prefix,
            cache_dir=cache / "packages",
            show_progress=False,
            reporter=cast(rattler.InstallerReporter, Reporter()),
        )
    except (LabError, OSError):
        raise
    except Exception as error:  # rattler's errors share no base class
        raise LabError(
            f"Installing {step.package} from conda-forge failed: {error}",
            "Check the network and the disk, and try again.",
        ) from error
    return {"version": str(main.version), "build": str(main.build)}
