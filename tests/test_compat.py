"""Compatibility with the installed Python, torch and PyG."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import lbsn_pyg
from lbsn_pyg import _compat

PACKAGE = Path(lbsn_pyg.__file__).parent
BUILD_LAYERS = """
from torch_geometric.nn import GCNConv, Sequential
Sequential("x: Tensor, edge_index -> Tensor", [(GCNConv(2, 2), "x, edge_index -> x")])
"""


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def get_top_level_imports(path):
    names = []
    for node in ast.parse(path.read_text("utf-8")).body:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append(node.module)
    return [name for name in names if name.startswith(("torch_geometric", "lbsn_pyg._compat"))]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="PyG's inspector works on this Python")
def test_pyg_still_needs_the_patch():
    assert _compat.IS_INSPECTOR_PATCHED, "PyG is fixed: require that version and remove the patch."


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="PyG's inspector fails on this Python")
def test_a_working_inspector_is_not_patched():
    assert _compat.inspector.eval_type.__module__ == "torch_geometric.inspector"


def test_every_module_imports_compat_before_pyg():
    checked_count = 0
    for path in PACKAGE.rglob("*.py"):
        if path.name != "_compat.py" and get_top_level_imports(path):
            parents = [parent for parent in path.parents if parent.is_relative_to(PACKAGE)]
            files = [*(parent / "__init__.py" for parent in reversed(parents)), path]
            imports = [name for file in files for name in get_top_level_imports(file)]
            assert imports[0] == "lbsn_pyg._compat", path
            checked_count += 1
    assert checked_count > 20


@pytest.mark.parametrize(
    "imports",
    [
        "import lbsn_pyg.loader",
        "import warnings\nwith warnings.catch_warnings(action='ignore'): import torch_geometric.nn"
        "\nimport lbsn_pyg.metrics",
    ],
)
def test_pyg_layers_can_be_built_in_any_import_order_without_output(imports):
    result = run_python(imports + BUILD_LAYERS)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_torch_without_jit_script_gives_an_error_that_names_the_fix():
    result = run_python("import torch._dynamo; del torch.jit.script; import lbsn_pyg.nn")
    assert "ImportError" in result.stderr
    assert "pip install 'torch<2.16'" in result.stderr


def test_import_and_help_do_not_import_torch():
    code = """
import sys
from lbsn_pyg.cli import main
try:
    main(["--help"])
finally:
    assert "torch" not in sys.modules
"""
    result = run_python(code)
    assert (result.returncode, result.stderr) == (0, "")
