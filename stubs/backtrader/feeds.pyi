from .feed import DataBase

class PandasData(DataBase):
    _colmapping: dict[str, int | None]
