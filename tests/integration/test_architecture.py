"""Import layering, isolation of Backtrader's internals, and the package list of the wheel."""

import ast
import configparser
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import backtrader as bt
import pytest

ROOT = Path(__file__).parents[2]
LAYERS = {
    "core": 1,
    "backtrader_adapter": 2,
    "feeds": 3,
    "brokers": 3,
    "analyzers": 6,
    "environments": 6,
    "reports": 3,
}
LAYERS |= {"strategies": 4, "research": 5, "paper": 6, "cli": 7, "run_backtest": 8, "__main__": 8}
SOURCES = [*ROOT.glob("*.py"), *(p for name in LAYERS for p in (ROOT / name).rglob("*.py"))]


def get_package_name(path):
    return ".".join(["btfolio", *path.relative_to(ROOT).parent.parts])


def is_type_checking_block(node):
    return isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"


def iterate_imported_packages(path):
    """Yield the top-level btfolio packages and modules that `path` imports at run time."""
    tree = ast.parse(path.read_text("utf-8"))
    tree.body = [node for node in tree.body if not is_type_checking_block(node)]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), get_package_name(path))
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("btfolio."))


def test_modules_import_only_lower_layers():
    upward_imports = [
        (str(path.relative_to(ROOT)), imported_package)
        for path in sorted(SOURCES)
        for package in [path.relative_to(ROOT).parts[0].removesuffix(".py")]
        for imported_package in set(iterate_imported_packages(path)) - {package}
        if LAYERS.get(imported_package, -1) >= LAYERS.get(package, 0)
    ]
    assert upward_imports == []


def test_core_does_not_import_backtrader():
    modules = ", ".join(f"btfolio.core.{path.stem}" for path in (ROOT / "core").glob("[a-z]*.py"))
    check = f"import sys, {modules}; sys.exit('backtrader' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert not any(
        "import backtrader" in path.read_text("utf-8") for path in ROOT.glob("core/*.py")
    )


def iterate_private_names(tree):
    """Yield `(name, is_on_self)` for each private attribute or method name in `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            name, is_on_self = node.attr, getattr(node.value, "id", None) == "self"
        elif isinstance(node, ast.Constant | ast.FunctionDef):
            name, is_on_self = (
                getattr(node, "name", None) or node.__dict__.get("value"),
                "name" in vars(node),
            )
        else:
            continue
        if isinstance(name, str) and name.startswith("_") and not name.endswith("_"):
            yield name, is_on_self


@cache
def get_backtrader_private_names():
    directory = Path(bt.__file__).parent
    files = [*directory.glob("*.py"), directory / "brokers" / "bbroker.py"]
    return {
        name
        for file in files
        for name, _ in iterate_private_names(ast.parse(file.read_text("utf-8")))
    }


def find_used_private_names(path):
    """Return Backtrader's private names that the module at `path` accesses or overrides."""
    tree, module = (
        ast.parse(path.read_text("utf-8")),
        import_module(f"{get_package_name(path)}.{path.stem}"),
    )
    used_names = {name for name, is_on_self in iterate_private_names(tree) if not is_on_self}
    for node in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        if any(
            base.__module__.startswith("backtrader") for base in getattr(module, node.name).__mro__
        ):
            used_names |= {name for name, _ in iterate_private_names(node)}
    return used_names & get_backtrader_private_names() - {"_replace", "_asdict"}


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_only_adapter_uses_private_backtrader_names():
    violations = {
        str(path.relative_to(ROOT)): names
        for path in sorted(SOURCES)
        if path.parent.name not in ("core", "backtrader_adapter") and path.stem != "__init__"
        if (names := find_used_private_names(path))
    }
    assert violations == {}


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert set(setup["options"]["packages"].split()) == set(map(get_package_name, SOURCES))
