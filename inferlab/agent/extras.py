"""Installs libraries that only some deployments need: `python -m` this, a folder, requirements.

They are ten times the size of the agent, so a host fetches them itself, and only when it must.
"""

import subprocess
import sys
from pathlib import Path

from .files import making

if __name__ == "__main__":
    folder, *requirements = sys.argv[1:]
    for requirement in requirements:
        receipt = Path(folder, f"{requirement}.installed")
        with making(Path(folder)):
            if not receipt.exists():
                pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install"]
                options = ["--quiet", "--only-binary", ":all:", "--upgrade", "--target", folder]
                if status := subprocess.call([*pip, *options, requirement]):
                    sys.exit(status)
                receipt.touch()
