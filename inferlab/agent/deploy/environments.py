"""Private Python environments, on a host that may have no pip and no root."""

import importlib.metadata
import importlib.util
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ..errors import LabError
from ..files import making, write_atomically
from ..jobs import InstallPackage, InstallPython
from .fetch import Progress
from .packages import install_package

PIP_INSTALL = ("-m", "pip", "install", "--no-input", "--no-compile", "--progress-bar", "off")


def install_python(step: InstallPython, run: Callable[[list[str]], int], progress: Progress) -> str:
    """Returns the version of the package that the prefix holds. `run` gives an exit status."""
    prefix = Path(step.prefix)
    receipt = prefix / "inferlab.version"  # written last: a prefix without it is half made
    with making(prefix):
        if not receipt.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            progress("making a virtual environment", None)
            if run([_interpreter(step, progress), "-m", "venv", step.prefix]):
                raise LabError("No virtual environment could be made.", "get_logs says why.")
            pip = [str(prefix / "bin" / "python"), *PIP_INSTALL]
            for choices in step.installs:
                progress(f"installing {choices[0][0]}", None)
                if all(run([*pip, *arguments]) for arguments in choices):
                    raise LabError(
                        f"pip could not install {' '.join(choices[-1])}.",
                        "get_logs says why. Check the version, the network and the disk.",
                    )
            folders = [str(folder) for folder in prefix.glob("lib/python*/site-packages")]
            found, *_ = importlib.metadata.distributions(name=step.package, path=folders)
            write_atomically(receipt, found.version.encode())
    return receipt.read_text()


def _interpreter(step: InstallPython, progress: Progress) -> str:
    """Our own if it will do, or else conda-forge's."""
    # Debian leaves out ensurepip and the headers, which Triton compiles against as it runs.
    if (
        sysconfig.get_python_version() in step.pythons
        and importlib.util.find_spec("ensurepip")
        and Path(sysconfig.get_path("include"), "Python.h").exists()
    ):
        return sys.executable
    prefix = Path(step.prefix).with_name(f"python-{step.pythons[0]}")
    specs = [f"python {step.pythons[0]}.*"]
    install_package(InstallPackage(step.stage, "python", specs, str(prefix), step.cache), progress)
    return str(prefix / "bin" / "python")
