"""`Prices` rejects tables that the engines cannot index by date and asset."""

import pytest
from markets import make_random_prices

from btfolio.errors import DataError
from btfolio.feeds import Prices

CLOSE = make_random_prices(2, 5).close


@pytest.mark.parametrize(
    ("close", "message"),
    [
        pytest.param(CLOSE[:0], "has no prices", id="empty"),
        pytest.param(CLOSE.reset_index(drop=True), "has dtype int64", id="integer index"),
        pytest.param(CLOSE.tz_localize("UTC"), "without a time zone", id="time zone"),
        pytest.param(CLOSE[::-1], "increasing dates", id="descending dates"),
        pytest.param(CLOSE.iloc[[0, 0, 1]], "increasing dates", id="repeated date"),
        pytest.param(CLOSE[["A0", "A0"]], "unique column names", id="repeated column"),
    ],
)
def test_invalid_close_table_raises_data_error(close, message):
    with pytest.raises(DataError, match=message):
        Prices(close)
