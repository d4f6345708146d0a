# The parts of Backtrader that btfolio uses, private attributes included. Only mypy reads these.
# Metaclasses generate `params`, `p` and `lines` at run time, so those are `Any`.

from . import analyzers as analyzers
from . import brokers as brokers
from . import feed as feed
from . import feeds as feeds
from . import observers as observers
from . import utils as utils
from .analyzer import Analyzer as Analyzer
from .broker import BrokerBase as BrokerBase
from .cerebro import Cerebro as Cerebro
from .comminfo import CommInfoBase as CommInfoBase
from .feed import AbstractDataBase as AbstractDataBase
from .feed import TimeFrame as TimeFrame
from .linebuffer import LineBuffer as LineBuffer
from .lineiterator import Indicator as Indicator
from .lineiterator import Observer as Observer
from .order import BuyOrder as BuyOrder
from .order import Order as Order
from .order import SellOrder as SellOrder
from .position import Position as Position
from .strategy import Strategy as Strategy
from .timer import Timer as Timer
from .trade import Trade as Trade
from .utils import date2num as date2num
from .utils import num2date as num2date
