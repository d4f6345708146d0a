"""The algorithms. Importing a named strategy here registers it."""

from ..core.bars import AssetChange as AssetChange
from ..core.bars import Bars as Bars
from ..core.bars import Market as Market
from ..core.context import Context as Context
from .add_beta import M0 as M0
from .add_beta import T0 as T0
from .anticor import Anticor as Anticor
from .anticor import Anticor2 as Anticor2
from .base import PortfolioStrategy as PortfolioStrategy
from .benchmarks import CRP as CRP
from .benchmarks import BuyAndHold as BuyAndHold
from .benchmarks import Replay as Replay
from .bond_stock import *  # noqa: F403
from .cwmr import CWMR as CWMR
from .eg import EG as EG
from .hindsight import BCRP as BCRP
from .hindsight import BestStock as BestStock
from .momentum import Momentum as Momentum
from .olmar import OLMAR as OLMAR
from .olmar import RMR as RMR
from .ons import ONS as ONS
from .ons import AdaptiveONS as AdaptiveONS
from .pamr import PAMR as PAMR
from .patterns import BK as BK
from .patterns import BNN as BNN
from .patterns import CORN as CORN
from .registry import find_strategy as find_strategy
from .registry import registered as registered
from .risk_based import InverseVolatility as InverseVolatility
from .risk_based import MinVariance as MinVariance
from .risk_based import RiskParity as RiskParity
from .switching import GRW as GRW
from .switching import Switching as Switching
from .tco import TCO as TCO
from .universal import UP as UP
