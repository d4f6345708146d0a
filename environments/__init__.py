"""Gymnasium environments over the ledger. Importing this package registers them."""

try:
    import gymnasium
except ModuleNotFoundError as error:
    error.add_note("btfolio.environments requires an extra: pip install 'btfolio[gymnasium]'")
    raise

from .bond_stock import BondStockEnv as BondStockEnv
from .bond_stock import BondStockVectorEnv as BondStockVectorEnv
from .portfolio import PortfolioEnv as PortfolioEnv
from .portfolio import PortfolioVectorEnv as PortfolioVectorEnv

for _name in ("Portfolio", "BondStock"):
    gymnasium.register(
        f"btfolio/{_name}-v0",
        entry_point=f"{__name__}:{_name}Env",
        vector_entry_point=f"{__name__}:{_name}VectorEnv",
    )
