"""Print a pip requirement that pins each declared minimum version."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["tune"]]:
    name, minimum = re.split("[>=,]+", requirement)[:2]
    print(f"{name}=={minimum}")
