"""Cached machine code is invalidated by a change to any source file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from lbsn_pyg.ops import compiled

KERNEL = """
from package.constants import VALUE
from package.ops.compiled import compile_kernel

@compile_kernel
def get_value():
    return VALUE
"""
MAIN = """
from package.kernel import get_value
print(get_value(), sum(get_value.stats.cache_hits.values()))
"""


def test_a_change_in_another_file_recompiles_a_kernel(tmp_path):
    package = tmp_path / "package"
    (package / "ops").mkdir(parents=True)
    shutil.copy(Path(compiled.__file__), package / "ops")
    (package / "kernel.py").write_text(KERNEL)

    def run_kernel(value):
        (package / "constants.py").write_text(f"VALUE = {value}")
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", MAIN]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert [run_kernel(1), run_kernel(1), run_kernel(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
