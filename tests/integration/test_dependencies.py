"""Each run-time dependency is used, and its job is documented."""

import configparser
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
IMPORT_PATTERN = re.compile(r"(?m)^\s*(?:lazy )?(?:import|from) (\w+)")


def read_requirements():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", encoding="utf-8")
    names = {re.match(r"\w+", line)[0] for line in setup["options"]["install_requires"].split()}
    return names, setup["options"]["packages"].split()


def test_every_dependency_is_imported():
    names, packages = read_requirements()
    directories = (ROOT.joinpath(*package.split(".")[1:]) for package in packages)
    sources = (path.read_text("utf-8") for item in directories for path in item.glob("*.py"))
    imported_names = {name for source in sources for name in IMPORT_PATTERN.findall(source)}
    assert names - imported_names == set()


def test_contributing_page_lists_every_dependency():
    page = (ROOT / "docs" / "contributing.md").read_text("utf-8")
    section = page.partition("## Dependencies")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"(?m)^\| ([^|]+)", section))
    assert set(re.findall(r"`(\w+)`", first_cells)) == read_requirements()[0]
