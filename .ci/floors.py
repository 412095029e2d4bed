"""Prepare an empty environment for the lowest versions that pyproject.toml allows.

It gets their pins in pins.txt, and finds any other package in the environment that runs this.
"""

import sys
import sysconfig
import tomllib
from pathlib import Path

environment = Path(sys.argv[1])
project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
pins = [
    line.replace(">=", "==") for line in project["dependencies"] if not line.startswith("torch")
]
(environment / "pins.txt").write_text("\n".join(pins) + "\n", "utf-8")

packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
lender = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
(packages / "lender.pth").write_text(lender, "utf-8")
