"""The `reproduce` entry point, which reruns a paper's experiments."""

from typing import Unpack

from ...errors import make_unknown_name_error
from ...feeds import load_members, load_prices
from ...feeds.sources import PriceSource
from ...resources import limit_to_workers
from ..inputs import list_input_paths
from ..run import RUN_OPTIONS
from ..seeds import check_seed_count
from ..study import OutputPath, StudyOutputs, StudyTable
from .bond_stock import reproduce_bond_stock
from .cwmr import reproduce_cwmr
lazy from ..keywords import RunOptions

PAPERS = {"cwmr": reproduce_cwmr, "bond-stock": reproduce_bond_stock}
OPTIONS = (*RUN_OPTIONS, "trade_from", "assets", "observe")


@limit_to_workers
def reproduce(
    paper: str,
    prices: PriceSource | None = None,
    *,
    full: bool = False,
    seeds: int | None = None,
    workers: int | None = None,
    out: OutputPath = None,
    report: OutputPath = None,
    **options: Unpack[RunOptions],
) -> StudyTable:
    """Rerun a paper's experiments, and compare the results with the published values.

    Args:
        paper: "cwmr" or "bond-stock".
        prices: One price source to use instead of the paper's data.
        full: Whether to add CWMR's slow baselines, or the learners that diverged for the bond/stock
            authors.
        seeds: The number of runs of each random strategy: by default 50 for "cwmr" and 300 for
            "bond-stock".
        workers: The number of CPU cores to use; all by default.
        out: The output directory, or a .csv, .md, .tex or .txt file, for the tables.
        report: The path of an HTML report with charts.
        options: The data, cost and fill options of `backtest`.

    Returns:
        A DataFrame with one row per value: the computed one in `ours`, and the paper's, if there is
            one, in `published`.

    Raises:
        SettingError: `paper` or an option is unknown or invalid, or an output path is not writable.
    """
    if (name := str(paper).lower().replace("_", "-")) not in PAPERS:
        raise make_unknown_name_error("paper", str(paper), PAPERS)
    for key in options:
        if key not in OPTIONS:
            raise make_unknown_name_error("option of a reproduction", key, OPTIONS)
    if seeds is not None:
        check_seed_count(seeds)
    prices = None if prices is None else load_prices(prices)
    if (members := options.get("members")) is not None:
        options["members"] = load_members(members)
    inputs = list_input_paths([], prices, *options.values())
    outputs = StudyOutputs("reproduce", out, report, ["curves.csv"], inputs)
    rows, page, build_charts, build_curves = PAPERS[name](
        prices, dict(options), full, seeds, workers
    )
    return outputs.write_study(
        StudyTable.from_rows(rows, page), build_charts, lambda: {"curves.csv": build_curves()}
    )
