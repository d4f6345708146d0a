"""The disk cache never returns stale code, and a broken cache only causes recompilation."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = {
    "btfolio/__init__.py": "",
    "btfolio/core/__init__.py": "",
    "btfolio/core/rates.py": "RATE = 2.0\n",
    "btfolio/core/fees.py": """
from ..compiled import kernel
from .rates import RATE

@kernel
def compute_fee(value):
    return value * RATE
""",
    "constants.py": "BONUS = 100.0\n",
    "user_kernels.py": """
import constants
from btfolio.compiled import kernel

@kernel
def add_bonus(value):
    return value + constants.BONUS
""",
}
REPORT_SCRIPT = """
from btfolio.core.fees import compute_fee
from user_kernels import add_bonus
print(compute_fee(1.0) + add_bonus(0.0))
print(len(compute_fee.stats.cache_hits) + len(add_bonus.stats.cache_hits))
"""


@pytest.fixture
def project(tmp_path):
    """Create a package with only `compiled.py` and one kernel, and a user module with another."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(ROOT / "compiled.py", tmp_path / "btfolio")
    return tmp_path


def run_kernels(project, preamble=""):
    """Run the kernels in a subprocess, and return `(result, cache hit count)`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(project / "cache")}
    command = [sys.executable, "-B", "-c", preamble + REPORT_SCRIPT]
    result, hit_count = subprocess.check_output(command, cwd=project, env=environment).split()
    return float(result), int(hit_count)


def test_source_edits_before_and_after_import_invalidate_cache(project):
    assert [run_kernels(project), run_kernels(project)] == [(102, 0), (102, 2)]
    (project / "constants.py").write_text("BONUS = 200.0\n")
    assert run_kernels(project) == (202, 1)
    rates = project / "btfolio/core/rates.py"
    rates.write_text("RATE = 3.0\n")
    late_edit = f"import btfolio.compiled; open({str(rates)!r}, 'w').write('RATE = 4.0')"
    assert run_kernels(project, late_edit)[0] == 204
    rates.write_text("RATE = 3.0\n")
    assert run_kernels(project) == (203, 0)


def test_corrupt_or_unwritable_cache_falls_back_to_compiling(project):
    run_kernels(project)
    for pattern in ("*.nbc", "*.nbi"):
        for file in (project / "cache").rglob(pattern):
            file.write_bytes(file.read_bytes()[:40])
        assert run_kernels(project) == (102, 0)
    assert run_kernels(project) == (102, 2)
    for file in list((project / "cache").rglob("*.nbi")):
        file.unlink()
        file.mkdir()
    assert run_kernels(project) == (102, 0)


def test_edit_to_default_argument_or_nested_function_invalidates_cache(project):
    template = (
        "from btfolio.compiled import kernel\n"
        "@kernel\n"
        "def add_bonus(value, bonus={}):\n"
        "    def get_extra():\n"
        "        return {}\n"
        "    return value + bonus + get_extra()\n"
    )
    for bonus, extra in ((10.0, 1.0), (20.0, 1.0), (20.0, 3.0)):
        (project / "user_kernels.py").write_text(template.format(bonus, extra))
        assert run_kernels(project)[0] == 2 + bonus + extra
