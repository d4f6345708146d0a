from .analyzer import Analyzer
from .position import Position

class PyFolio(Analyzer): ...
class TradeAnalyzer(Analyzer): ...

class Transactions(Analyzer):
    _positions: dict[str, Position]
