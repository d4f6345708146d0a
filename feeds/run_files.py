"""Loading of all the files of a run, with each reading option sent to the files it is for."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeGuard

import pandas as pd

from ..core.config import RATE_OPTIONS
from ..core.prices import Prices
from ..errors import DataError, SettingError
from .bundled import BUNDLED
from .cash_flows import FLOWS, is_flow_table, load_cash_flows
from .features import load_features
from .groups import GROUPS, load_groups
from .load import load_prices
from .members import MEMBERS, load_members
from .rates import RATES, is_rate_file, load_rate
from .scores import SCORES, load_scores
from .sources import FileKeywords
from .tables.reading import is_text_source
from .tables.schema import PRICES
from .weights import WEIGHTS, is_weights_file, load_any_weights, parse_weights
lazy from .currencies import OptionalCode, load_fx_rates, parse_asset_currencies
lazy from .holdings import HOLDINGS, load_holdings

READING_OPTIONS = tuple(FileKeywords.__annotations__)
KINDS = (
    "prices",
    "benchmark",
    "index",
    "rates",
    "fx-rates",
    "weights",
    "scores",
    "features",
    "members",
    "groups",
    "flows",
    "holdings",
)

_KIND = "|".join(KINDS)
_SHARED_OPTIONS = ("encoding", "date_order")
"""Without a kind, these apply to every file, and the others to the prices."""


class FileOptions:
    """The reading options of a run, by kind of file.

    A role or filter for another kind than the prices has that kind as a prefix, as in `rates.date`.
    An encoding or date format has it before an equals sign, as in `members=cp1250`.

    Args:
        keywords: The values of any `READING_OPTIONS`.
        default_kind: The kind that an option without a prefix is for.
    """

    def __init__(self, keywords: Mapping[str, Any], default_kind: str = "prices") -> None:
        self._by_kind: dict[str, dict[str, Any]] = defaultdict(dict)
        self._unused: set[tuple[str, str]] = set()
        for name, value in keywords.items():
            if value is None or value is False or (isinstance(value, tuple | dict) and not value):
                continue
            if name in ("columns", "filters") and isinstance(value, Mapping):
                for key, item in value.items():
                    kind, column = _split_key(name, str(key), default_kind)
                    self._add_option(kind, name, self._by_kind[kind].get(name, {}) | {column: item})
            elif name in ("encoding", "date_format") and isinstance(value, str):
                for part in re.split(rf",(?=(?:{_KIND})=)", value):
                    kind, _, text = part.partition("=")
                    fallback = "" if name in _SHARED_OPTIONS else default_kind
                    self._add_option(
                        *((kind, name, text) if kind in KINDS else (fallback, name, part))
                    )
            elif name.startswith("rate_"):
                self._add_option("rates", name, value)
            else:
                self._add_option("" if name in _SHARED_OPTIONS else "prices", name, value)

    def _add_option(self, kind: str, name: str, value: Any) -> None:
        self._by_kind[kind][name] = value
        self._unused.add((kind, name))

    def take_options(self, kind: str, source: object) -> dict[str, Any]:
        """Return the loader's keywords for `source`, a `kind` of table, and mark them as used."""
        shared = {
            name: value
            for name, value in self._by_kind[""].items()
            if name not in self._by_kind[kind]
            and (is_text_source(source) if name == "encoding" else kind != "holdings")
        }
        self._unused -= {("", name) for name in shared} | {
            (kind, name) for name in self._by_kind[kind]
        }
        keywords = shared | self._by_kind[kind]
        return {name.removeprefix("rate_"): value for name, value in keywords.items()}

    def take_price_options(self, source: object) -> dict[str, Any]:
        """Return the keywords of `load_prices`, with any table of exchange rates loaded."""
        sources = source if isinstance(source, list | tuple) else [source]
        if all(isinstance(item, Prices) or _is_bundled(item) for item in sources):
            self._unused -= {("prices", name) for name in self._by_kind["prices"]}
            keywords = dict(self._by_kind["prices"])
        else:
            keywords = self.take_options("prices", next(filter(is_text_source, sources), None))
        if _is_table(fx_rates := keywords.get("fx_rates")):
            keywords["fx_rates"] = load_fx_rates(
                fx_rates, **self.take_options("fx-rates", fx_rates)
            )
        return keywords

    def check_all_used(self, exempt_names: Collection[str] = ()) -> None:
        """Raise `SettingError` for an option that no file took, unless it is in `exempt_names`."""
        for kind, name in sorted(item for item in self._unused if item[1] not in exempt_names):
            flag = "--" + name.replace("_", "-").replace("filters", "filter")
            files = f"a file of {kind}" if kind else "text files" if name == "encoding" else "files"
            raise SettingError(
                f"{flag} ({name}={self._by_kind[kind][name]!r}) is an option for reading {files}, "
                "and none is given."
            )


def load_run_files(
    source: object,
    options: dict[str, Any],
    file_options: FileOptions,
    read_prices: Callable[..., Prices],
    *,
    table_parameters: Collection[str],
) -> Prices:
    """Return the prices, and replace each table that `options` names with its loaded value.

    Args:
        source: The source of the prices.
        options: A run's keywords, and optionally `index` and `holdings`, with that one's `cash`.
        read_prices: Loads the prices, given the keywords of `load_prices`.
        table_parameters: The keys, such as `weights`, that a built-in strategy takes as tables.
    """
    price_keywords = file_options.take_price_options(source)
    other_prices, mix = {}, _parse_mix_of_prices(options.get("benchmark"))
    benchmarks = [("benchmark", name) for name in mix or [options.get("benchmark")]]
    for kind, value in [*benchmarks, ("index", options.get("index"))]:
        if _is_price_file(value, kind) or (_is_bundled(value) and "currency" in price_keywords):
            other_prices[kind, value] = _load_other_prices(
                kind, value, file_options, price_keywords
            )
    other_names = {name for table in other_prices.values() for name in table.assets}
    currencies = parse_asset_currencies(price_keywords.get("asset_currencies"))
    if currencies.keys() & other_names:
        price_keywords["asset_currencies"] = {
            name: OptionalCode(code) if name in other_names else code
            for name, code in currencies.items()
        }
    prices = read_prices(**price_keywords)
    for (kind, value), table in other_prices.items():
        if kind == "index" or str(value).casefold() not in map(str.casefold, prices.assets):
            codes = {name: currencies[name] for name in table.assets if name in currencies}
            if codes or (table.currency and price_keywords.get("currency")):
                conversion: dict[str, Any] = {
                    name: price_keywords.get(name) for name in ("currency", "fx_rates")
                }
                table = load_prices(
                    table.between(*prices.dates[[0, -1]]), **conversion, asset_currencies=codes
                )
            elif price_keywords.get("fx_rates") is not None:
                note = f"The {kind} states no currency, and is taken to be in {prices.currency}."
                prices = replace(prices, notes=(*prices.notes, note))
            if mix and kind == "benchmark":
                mix = {table if name == value else name: mix[name] for name in mix}
            options[kind] = mix if mix and kind == "benchmark" else table
    for key in RATE_OPTIONS:
        if isinstance(value := options.get(key), pd.Series | pd.DataFrame) or is_rate_file(value):
            options[key] = load_rate(value, **file_options.take_options("rates", value))
    if _is_table(value := options.get("members")):
        options["members"] = load_members(value, **file_options.take_options("members", value))
    if _is_table(value := options.get("groups")) and not isinstance(value, pd.Series):
        options["groups"] = load_groups(value, **file_options.take_options("groups", value))
    if (value := options.get("cash_flows")) is not None:
        sources = value if isinstance(value, list | tuple) else [value]
        tables = [*filter(is_flow_table, sources)]
        keywords = file_options.take_options("flows", tables[0]) if tables else {}
        options["cash_flows"] = load_cash_flows(value, **keywords)
    if "features" in table_parameters and isinstance(
        value := options.get("features"), str | os.PathLike
    ):
        options["features"] = load_features(value, **file_options.take_options("features", value))
    if "weights" in table_parameters and is_weights_file(value := options.get("weights")):
        options["weights"] = load_any_weights(value, **file_options.take_options("weights", value))
    if "scores" in table_parameters and _is_table(value := options.get("scores")):
        options["scores"] = load_scores(value, **file_options.take_options("scores", value))
    if (value := options.get("holdings")) is not None:
        keywords = file_options.take_options("holdings", value) if _is_table(value) else {}
        options["holdings"] = load_holdings(value, options.pop("cash", None), **keywords)
        options["holdings"].check_currency(prices.currency)
    return prices


def _parse_mix_of_prices(benchmark: object) -> dict[Any, Any]:
    """Return the weights of `benchmark` if it is a mix that may name other prices, or else {}."""
    if isinstance(benchmark, str) and not _is_price_file(benchmark, "benchmark"):
        names = [part.rpartition(":")[0].strip() for part in benchmark.split(",")]
        has_prices = any(_is_price_file(name, "benchmark") or _is_bundled(name) for name in names)
        return parse_weights(benchmark) if has_prices else {}
    if isinstance(benchmark, Mapping) and all(map(pd.api.types.is_scalar, benchmark.values())):
        return dict(benchmark)
    return {}


def _split_key(name: str, key: str, default_kind: str) -> tuple[str, str]:
    """Return the kind of file, and the role or header, of a key of `columns` or `filters`."""
    kind, _, column = key.partition(".")
    if column and (kind := kind.replace("_", "-")) in KINDS:
        return kind, column
    if name == "columns" and default_kind == "prices" and key not in PRICES.aliases:
        # A role that prices lack needs no prefix.
        schemas = RATES, WEIGHTS, SCORES, MEMBERS, GROUPS, FLOWS, HOLDINGS
        return next((schema.kind for schema in schemas if key in schema.aliases), "prices"), key
    return default_kind, key


def _is_table(value: object) -> TypeGuard[Any]:
    return isinstance(value, str | os.PathLike | pd.DataFrame | pd.Series)


def _is_bundled(source: object) -> bool:
    return isinstance(source, str) and source.lower() in BUNDLED


def _is_price_file(value: object, kind: str) -> bool:
    if not isinstance(value, str | os.PathLike):
        return False
    is_file = os.path.isfile(os.path.expanduser(value)) and ".py" not in str(value)
    return kind == "index" or is_file


def _load_other_prices(
    kind: str, source: Any, file_options: FileOptions, price_keywords: Mapping[str, Any]
) -> Prices:
    keywords = {} if _is_bundled(source) else file_options.take_options(kind, source)
    try:
        return load_prices(source, adjusted=price_keywords.get("adjusted", False), **keywords)
    except DataError as error:
        message = re.sub(
            r"(--(?:columns|filter) '?|(?:columns|filters)=\{')", rf"\1{kind}.", str(error)
        )
        message = message.replace("--date-format ", f"--date-format {kind}=")
        raise DataError(f"The {kind}: {message}") from error.__cause__
