"""Price loaders and the Backtrader data feeds that serve their output."""

from ..backtrader_adapter.array_feed import ArrayFeed, add_feeds
from ..backtrader_adapter.pandas_feed import PandasData
from ..core.prices import BOND, Prices
from .bundled import BENCHMARK_SETS, BUNDLED
from .load import load_prices
from .members import load_members
from .rates import BondFeed, load_rate
from .sources import LoadKeywords, MembersSource, PriceSource, RateSource
from .yahoo.download import download_prices

__all__ = [
    "BENCHMARK_SETS",
    "BOND",
    "BUNDLED",
    "ArrayFeed",
    "BondFeed",
    "LoadKeywords",
    "MembersSource",
    "PandasData",
    "PriceSource",
    "Prices",
    "RateSource",
    "add_feeds",
    "download_prices",
    "load_members",
    "load_prices",
    "load_rate",
]
