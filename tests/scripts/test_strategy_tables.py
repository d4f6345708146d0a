"""The tables in docs/strategies.md are what their script prints."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "table", ["catalogue", "costs", "thresholds", pytest.param("paper", marks=pytest.mark.slow)]
)
def test_docs_table_matches_script_output(table):
    script = runpy.run_path(str(ROOT / "scripts" / "strategy_tables.py"))
    current = script["format_markdown_table"](script["TABLES"][table]())
    page = (ROOT / "docs" / "strategies.md").read_text(encoding="utf-8")
    assert f"\n\n{current}\n\n" in page, f"Paste in: python scripts/strategy_tables.py {table}"
