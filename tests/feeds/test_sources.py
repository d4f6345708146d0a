"""The declared keywords of the loaders and feeds, checked against those that they accept."""

import inspect

import pytest

from btfolio.errors import SettingError
from btfolio.feeds import ArrayFeed, BondFeed, LoadKeywords, PandasData, load_prices


def test_load_keywords_match_signature_of_load_prices():
    parameters = inspect.signature(load_prices).parameters
    assert LoadKeywords.__optional_keys__ == parameters.keys() - {"source"}


@pytest.mark.parametrize("feed_class", [ArrayFeed, BondFeed, PandasData])
def test_feed_rejects_unknown_keyword(feed_class):
    with pytest.raises(SettingError, match=r"'from_date'\. Did you mean 'fromdate'"):
        feed_class(from_date=None)
