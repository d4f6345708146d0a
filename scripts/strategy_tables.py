"""Print a table of docs/strategies.md.

python scripts/strategy_tables.py catalogue|paper|costs|thresholds
"""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from btfolio.feeds import BENCHMARK_SETS
from btfolio.research import backtest
from btfolio.research.reproduction.published import CWMR_SETS, CWMR_WEALTH
from btfolio.strategies.registry import build_catalogue, format_params

Rows = Iterator[list[str]]

MARKETS = (*BENCHMARK_SETS, "us20")


def build_catalogue_rows() -> Rows:
    yield ["Name", "Class", "What it does", "Parameters", "Source"]
    for entry in build_catalogue():
        summary = ("**Hindsight.** " if entry["hindsight"] else "") + entry["summary"]
        params = " ".join(f"`{setting}`" for setting in format_params(entry["params"]).split())
        yield [f"`{entry['name']}`", f"`{entry['class']}`", summary, params, entry["source"]]


def build_paper_rows() -> Rows:
    yield ["Strategy", *(title for dataset in CWMR_SETS for title in (dataset, "paper"))]
    for name, published_wealths in CWMR_WEALTH.items():
        if name.startswith("cwmr"):  # docs/reproduce.md has those rows
            continue
        row = [f"`{name}`"]
        for dataset, published in zip(CWMR_SETS, published_wealths, strict=True):
            computed = backtest(name, dataset).wealth
            row += [
                f"{value:.2f}" if value < 1000 else format_compact_number(value)
                for value in (computed, published)
            ]
        yield row


def build_cost_rows() -> Rows:
    runs: list[tuple[str, dict[str, Any]]] = [
        ("market", {}),
        ("cwmr", {}),
        ("olmar", {}),
        ("tco", {"variant": 1}),
        ("tco", {"variant": 2}),
    ]
    yield [
        "Data",
        "bp a side",
        *(f"`{name} {format_params(params)}".strip() + "`" for name, params in runs),
    ]
    for dataset in MARKETS:
        for bps in (0, 10, 25, 50):
            cells = (
                format_backtest_wealth(name, dataset, cost_bps=bps, **params)
                for name, params in runs
            )
            yield [dataset if bps == 0 else "", str(bps), *cells]


def build_threshold_rows() -> Rows:
    yield ["Variant", "bp a side", "Threshold", *MARKETS]
    for variant in (1, 2):
        for bps in (25, 50):
            for label, threshold in (("10 g", bps / 1000), ("10 eta g", None)):
                settings = {"variant": variant, "cost_bps": bps, "threshold": threshold}
                cells = (format_backtest_wealth("tco", dataset, **settings) for dataset in MARKETS)
                yield [str(variant), str(bps), label, *cells]


def format_backtest_wealth(name: str, dataset: str, **options: Any) -> str:
    return format_compact_number(backtest(name, dataset, fill="close", **options).wealth)


def format_compact_number(value: float) -> str:
    digits = f"{value:#.3g}".rstrip(".")
    return digits.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def format_markdown_table(rows: Iterable[list[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


TABLES = {
    "catalogue": build_catalogue_rows,
    "paper": build_paper_rows,
    "costs": build_cost_rows,
    "thresholds": build_threshold_rows,
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in TABLES:
        sys.exit(__doc__)
    print(format_markdown_table(TABLES[sys.argv[1]]()))
