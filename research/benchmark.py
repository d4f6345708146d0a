"""Benchmark specifications: the market, an asset, a mix, a strategy or external prices."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..compiled import Flags, Floats, Integers, Times
from ..core.calendar import DAY, DAYS_PER_YEAR
from ..core.market_data import CLOSED, MarketData
from ..core.prices import Prices, check_monthly_timestamps, find_asset_indices, format_timestamp
from ..errors import DataError, SettingError, add_error_context, make_unknown_name_error
from ..feeds import BUNDLED, load_prices
from ..feeds.sources import PriceSource
from ..feeds.weights import parse_weights
from ..formats import MARKET_LABEL, format_truncated_list
from ..strategies import CRP, BuyAndHold, PortfolioStrategy, find_strategy, registered

type BenchmarkSource = str | type[PortfolioStrategy] | Mapping[Any, float] | PriceSource
"""An asset, a mix of assets or of other prices, a strategy, or other prices."""

MAX_PRICE_AGE = pd.Timedelta(days=5)
"""The maximum age of a benchmark's last price at the run's last bar."""
TOTAL_RETURN_INDICES = ("^GDAXI", "^MDAXI", "^SDAXI", "^TECDAX", "^BVSP", "^XNDX", "^XCMP")
"""Yahoo's other symbols that start with ^ are price indices, unless they end in TR."""
PRICE_INDICES = ("GSPC", "SPX", "NDX", "IXIC", "DJI", "RUT", "FTSE", "N225", "SX5E", "STOXX50E")
"""Symbols of price indices that files often give without the ^."""
CASH_TOLERANCE = 1e-6
MAX_TRACKER_ERROR = 0.15
"""The maximum tracking error of an index tracker, as a fraction of the index's volatility."""
MIN_DIVIDEND_YIELD, MAX_DIVIDEND_YIELD = 0.005, 0.1


@dataclass(frozen=True, eq=False)
class BenchmarkSpec:
    """A benchmark strategy, which trades `prices` or, if that is None, the run's assets."""

    label: str = "market"
    strategy: type[PortfolioStrategy] = BuyAndHold
    params: dict[str, Any] = field(default_factory=dict)
    prices: Prices | None = None
    is_index: bool = False
    """Whether `prices` are external to the run's data. An index pays no trading costs."""
    components: tuple[BenchmarkSpec, ...] = ()
    """The external prices in a mix."""
    market: MarketData | None = None
    """The assets that `strategy` trades, if they are neither `prices` nor the run's."""

    def __str__(self) -> str:
        return self.label

    @property
    def is_market(self) -> bool:
        return self.strategy is BuyAndHold and self.prices is None and self.market is None

    @property
    def display_name(self) -> str:
        return MARKET_LABEL if self.strategy is BuyAndHold else self.label

    @property
    def inputs(self) -> tuple[Path, ...]:
        return self.prices.inputs if self.prices else ()

    def as_sleeve(self, traded_assets: list[str]) -> Any:
        """Return the value of `Blend`'s `benchmark` parameter that represents this benchmark.

        None selects the market. It is also returned if the benchmark cannot be held using only
        `traded_assets`.
        """
        if self.prices is None:
            is_registered = (
                registered().get(self.label) is self.strategy and self.label not in traded_assets
            )
            return None if self.is_market else self.label if is_registered else self.strategy
        is_tradable = not self.is_index and {*self.prices.assets} <= {*traded_assets}
        return self.label if is_tradable else None

    def validate_coverage(self, dates: pd.DatetimeIndex, has_nominal_dates: bool) -> None:
        """Raise `DataError` unless `prices` cover `dates` at a comparable frequency.

        Args:
            dates: The run's dates from its first decision on.
            has_nominal_dates: Whether `dates` are nominal rather than calendar dates.
        """
        if self.prices is not None:
            validate_coverage(self.prices, f"The benchmark {self}", dates, has_nominal_dates)

    def find_common_bars(self, market: MarketData, rows: slice, weights: Floats | None) -> Flags:
        """Return a mask of the `rows` on which the account and the benchmark have current prices.

        A stale price on one side would count as a return of 0, and bias every relative measure.

        Args:
            weights: The account's target weights for each row of `market`, or None if unknown.
        """
        times = market.times[rows]
        is_common = np.ones(len(times), np.bool_)
        if (self.prices is None and self.market is None) or len(times) < 3:
            return is_common
        for _, column in self.prices.close.items() if self.prices else ():
            is_common &= _find_current_prices(column.dropna().index.to_numpy(), times)
        if weights is not None and market.irregular[rows].any():
            targets = weights[rows.start : rows.stop - 1]
            is_closed = market.status[rows][1:] & CLOSED != 0
            is_common[1:] &= 2 * (targets * is_closed).sum(axis=1) <= targets.sum(axis=1)
        return is_common if is_common.sum() > 1 else np.ones_like(is_common)

    def find_missing_income(
        self, market: MarketData, rows: Integers, risk_free_rate: float
    ) -> str | None:
        """Return why it is no total-return benchmark, or None if nothing shows that.

        Args:
            rows: The market's rows on which both sides have a current price.
            risk_free_rate: The mean rate over which the Sharpe ratios are measured.
        """
        names = (self.market or market).assets if self.prices is None else self.prices.assets
        if price_indices := list(filter(_is_price_index, names)):
            return (
                f"{format_truncated_list(price_indices)} is a price index, which omits dividends. "
                "Use a fund that tracks it, or a total-return index such as sp500-index, as the "
                "benchmark."
            )
        cash_weight = 1 - sum(self.params.get("weights", {"": 1.0}).values())
        if cash_weight > CASH_TOLERANCE and not market.cash_rate and risk_free_rate > 0:
            return (
                f"The benchmark holds {100 * cash_weight:.3g}% in cash that earns no interest, "
                "which lowers its Sharpe ratio. Give --cash-rate tbill."
            )
        notes = (spec._find_omitted_dividends(market, rows) for spec in self.components or [self])
        return next(filter(None, notes), None)

    def _find_omitted_dividends(self, market: MarketData, rows: Integers) -> str | None:
        if self.prices is None or len(self.prices.assets) > 1 or self._is_known_total_return:
            return None
        times = market.times[rows]
        index_closes = np.asarray(self.prices.close.iloc[:, 0].asof(pd.DatetimeIndex(times)), float)
        if tracker := _find_tracker_with_yield(market.last_closes[rows], index_closes, times):
            return (
                f"{self} seems to omit dividends: {market.assets[tracker[0]]} tracks it, and gains "
                f"a steady {tracker[1]:.1%} a year on it. If it does include them, give it a name "
                "that ends in TR."
            )
        return None

    @property
    def _is_known_total_return(self) -> bool:
        assert self.prices is not None
        names = self.prices.assets[0], Path(self.label).stem
        is_declared = any(name.upper().endswith("TR") for name in names)
        return is_declared or self.prices.source in ("Yahoo", *BUNDLED)


def validate_coverage(
    prices: Prices, subject: str, dates: pd.DatetimeIndex, has_nominal_dates: bool
) -> None:
    """Raise `DataError`, naming `subject`, unless `prices` cover a run's `dates` closely enough."""
    if prices.nominal_dates != has_nominal_dates:
        raise DataError(
            f"{subject} and the prices do not both have real dates, so they cannot be matched. "
            "Name an asset of the prices or a strategy instead."
        )
    max_age = max(MAX_PRICE_AGE, 1.5 * (dates[-1] - dates[-2])) if len(dates) > 1 else MAX_PRICE_AGE
    for name, column in prices.close.items():
        price_dates = column.dropna().index
        label = subject if len(prices.assets) == 1 else f"{subject}: {name}"
        check_monthly_timestamps({"The prices": dates.to_numpy(), label: price_dates.to_numpy()})
        overlap_dates = price_dates[(price_dates >= dates[0]) & (price_dates <= dates[-1])]
        if price_dates[0] > dates[0] or price_dates[-1] < dates[-1] - max_age:
            raise DataError(
                f"{label} runs from {format_timestamp(price_dates[0])} to "
                f"{format_timestamp(price_dates[-1])}, and the run from "
                f"{format_timestamp(dates[0])} to {format_timestamp(dates[-1])}. Shorten the "
                "run with --trade-from or --end, or give prices that cover it."
            )
        if 2 * (len(overlap_dates) + 1) < len(dates):
            raise DataError(
                f"{label} has {len(overlap_dates):,} prices for the run's {len(dates):,} bars. "
                "Give one with bars as short as the run's."
            )


def align_prices(prices: Prices, dates: pd.DatetimeIndex) -> Prices:
    """Resample `prices` to `dates`. A bar with no new price is NaN, which marks it closed."""
    rows = dates.searchsorted(prices.dates)
    tables: dict[str, Any] = {}
    for name, table in prices.tables().items():
        groups = table.groupby(rows)
        resampled = groups.first() if name == "open" else groups.last()
        tables[name] = resampled.reindex(range(len(dates))).set_axis(dates)
    return replace(prices, **tables, trade_from=None)


def _find_current_prices(price_times: Times, times: Times) -> Flags:
    """Return a mask of the `times` at which the latest price has at most the median age."""
    latest = price_times[np.maximum(np.searchsorted(price_times, times, "right") - 1, 0)]
    ages = (times - latest) / DAY
    is_current = ages <= np.median(ages)
    if np.median(np.diff(times) / DAY) >= 5:  # a week or a month may end on a weekend
        is_current |= (
            np.busday_count(
                *(series_times.astype("M8[D]") + DAY for series_times in (latest, times))
            )
            == 0
        )
    return is_current


def _is_price_index(name: str) -> bool:
    symbol = name.upper()
    if symbol in PRICE_INDICES:
        return True
    return symbol[:1] == "^" and not symbol.endswith("TR") and symbol not in TOTAL_RETURN_INDICES


def _find_tracker_with_yield(
    closes: Floats, index_closes: Floats, times: Times
) -> tuple[int, float] | None:
    """Return the column and yield of an asset that equals the index plus a dividend-like yield."""
    columns = np.flatnonzero(closes[0] > 0)
    if len(times) < 3:
        return None
    index_returns = np.diff(np.log(index_closes))
    differences = np.diff(np.log(closes[:, columns]), axis=0) - index_returns[:, None]
    yields = differences.sum(axis=0) / ((times[-1] - times[0]) / DAY / DAYS_PER_YEAR)
    matches = differences.std(axis=0) < MAX_TRACKER_ERROR * index_returns.std()
    matches &= (yields > MIN_DIVIDEND_YIELD) & (yields < MAX_DIVIDEND_YIELD)
    match = int(matches.argmax())
    return (int(columns[match]), float(yields[match])) if matches[match] else None


def resolve_benchmark(raw_value: Any, all_prices: Prices) -> BenchmarkSpec:
    """Resolve the `benchmark` option against `all_prices`, which includes untraded assets."""
    if raw_value is None or isinstance(raw_value, BenchmarkSpec):
        return raw_value or BenchmarkSpec()
    if isinstance(raw_value, type):
        return _build_strategy_benchmark(raw_value)
    if isinstance(raw_value, Mapping) and all(np.isscalar(weight) for weight in raw_value.values()):
        return _build_mix_benchmark(raw_value, all_prices)
    if not isinstance(raw_value, str | int):
        return _build_index_benchmark(raw_value, all_prices)
    text, assets = str(raw_value).strip(), {name.casefold(): name for name in all_prices.assets}
    if text in all_prices.assets:
        return BenchmarkSpec(text, CRP, prices=all_prices.select([text]))
    if text.lower().replace("_", "-") in registered() or ".py" in text:
        return _build_strategy_benchmark(text)
    if text.casefold() in assets:
        return resolve_benchmark(assets[text.casefold()], all_prices)
    if text.lower() in BUNDLED or os.path.exists(os.path.expanduser(text)):
        return _build_index_benchmark(text, all_prices)
    if ":" in text:
        return _build_mix_benchmark(text, all_prices)
    error = make_unknown_name_error(
        "benchmark", text, [*all_prices.assets[:30], "market", "crp", "sp500-index"]
    )
    raise SettingError(f"{error} A mix such as A:0.6,B:0.4, a strategy or a file works too.")


def _build_strategy_benchmark(name_or_class: Any) -> BenchmarkSpec:
    strategy = find_strategy(name_or_class)
    return BenchmarkSpec(strategy.get_label() + " (hindsight)" * strategy.hindsight, strategy)


def _build_mix_benchmark(raw_mix: str | Mapping[Any, float], all_prices: Prices) -> BenchmarkSpec:
    """Build a constant mix of assets of `all_prices`, and of other prices of one asset each."""
    if isinstance(raw_mix, str):
        raw_mix = parse_weights(raw_mix)
    # Two tables of prices can have the same text.
    keys = [
        f"{key} {index}" if isinstance(key, Prices) else key for index, key in enumerate(raw_mix)
    ]
    mix = parse_weights(dict(zip(keys, raw_mix.values(), strict=True)))
    sources = dict(zip(mix, raw_mix, strict=True))
    asset_names = {name.casefold() for name in all_prices.assets}
    components = {
        name: _build_index_benchmark(source, all_prices)
        for name, source in sources.items()
        if name.casefold() not in asset_names and _is_price_source(source)
    }
    names = [name for name in mix if name not in components]
    indices = find_asset_indices(names, all_prices.assets, "asset in the benchmark")
    assets = {
        name: all_prices.assets[index]
        for name, index in zip(names, indices, strict=True)
        if index >= 0
    }
    labels = assets | {name: spec.label for name, spec in components.items()}
    if not labels:
        raise SettingError(
            f"benchmark={mix!r} contains no asset. For cash, add the bond and use it as the "
            "benchmark."
        )
    label = ",".join(f"{labels[name]}:{mix[name]:g}" for name in mix if name in labels)
    if not components:
        weights = {asset: mix[name] for name, asset in assets.items()}
        return BenchmarkSpec(label, CRP, {"weights": weights}, all_prices.select(list(weights)))
    tables = {name: all_prices.select([asset]) for name, asset in assets.items()}
    tables |= {name: spec.prices for name, spec in components.items() if spec.prices}
    prices = _join_components(list(tables.values()), [labels[name] for name in tables], label)
    weights = dict(zip(prices.assets, (mix[name] for name in tables), strict=True))
    return BenchmarkSpec(label, CRP, {"weights": weights}, prices, True, (*components.values(),))


def _is_price_source(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return str(source).lower() in BUNDLED or os.path.isfile(os.path.expanduser(source))
    return isinstance(source, Prices)


def _join_components(tables: list[Prices], labels: list[str], source: str) -> Prices:
    """Join `tables` of one asset each on all of their dates. Equal names get their `labels`."""
    if len({table.nominal_dates for table in tables}) > 1:
        raise DataError(f"The parts of the benchmark {source} do not all have real dates.")
    names = [table.assets[0] for table in tables]
    if len({*names}) < len(names):
        names = [f"{label} {index}" for index, label in enumerate(labels, 1)]
    for table, other_table in combinations(tables, 2):
        table.check_same_currency(other_table)
    frames: dict[str, Any] = {
        key: pd.concat([getattr(table, key) for table in tables], axis=1, sort=True).set_axis(
            names, axis=1
        )
        for key in ("close", "open")
        if all(key in table.tables() for table in tables)
    }
    inputs = tuple(path for table in tables for path in table.inputs)
    return Prices(**frames, source=source, nominal_dates=tables[0].nominal_dates, inputs=inputs)


def _build_index_benchmark(source: Any, all_prices: Prices) -> BenchmarkSpec:
    with add_error_context("The benchmark"):
        prices = load_prices(source)
    all_prices.check_same_currency(prices)
    if len(prices.assets) > 1:
        raise SettingError(
            f"The benchmark {prices.source} has {len(prices.assets)} assets. Give prices of one, "
            "or add them with --index and name a mix, such as SPY:0.6,TLT:0.4."
        )
    is_named_table = prices.source.startswith("the ") and prices.assets != [
        "asset"
    ]  # a table in memory
    label = prices.assets[0] if is_named_table else Path(prices.source).name
    return BenchmarkSpec(label, CRP, prices=prices, is_index=True)
