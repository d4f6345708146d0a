"""`parse_scheme` rejects invalid commission schemes."""

import pytest

from btfolio.brokers.parsing import parse_scheme
from btfolio.errors import SettingError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ibkrr", "Did you mean 'ibkr'"),
        ("flat:abc", "not a number"),
        ("flat:-1", "at least 0"),
        ("flat:nan", "at least 0"),
        ("flat:bps=3", "per_order"),
        ("proportional", "bps=10"),
        ("proportional:9000", "below 5000"),
        (0.001, "cost_bps"),
    ],
)
def test_parse_scheme_rejects_invalid_scheme(text, message):
    with pytest.raises(SettingError, match=message):
        parse_scheme(text)
