"""Install into .venv, then run the demo, the tests or the linters, or build the API reference.

Usage: python3 run.py demo | test | lint | docs [arguments for the command]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")

# For each task: the requirement to install, and the commands to run.
TASKS = {
    "demo": (".", [["lbsn-pyg", "demo"]]),
    "test": (".[test]", [["pytest", "-q", "-n", "auto", "--maxprocesses", "4"]]),
    "docs": (".[docs]", [["python", "docs/api.py"]]),
    "lint": (
        ".[lint]",
        [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]],
    ),
}


def run_program(program: str, *arguments: str) -> None:
    if status := subprocess.run([BIN / program, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    requirement, commands = TASKS[sys.argv[1]]
    if not any(BIN.glob("pip*")):
        venv.create(VENV, with_pip=True)
    print(f"Installing into {VENV}. The first time, this takes a few minutes.", flush=True)
    run_program("python", "-m", "pip", "install", "--quiet", "--editable", requirement)
    for command in commands:
        run_program(*command, *sys.argv[2:])
