import json
import os
import re
from functools import cache

import pytest
from fake_alpaca import KEY, SECRET, FakeAlpaca
from fake_ib import FakeIB
from ib_async import Client
from markets import make_random_prices
from paper_accounts import make_venue_broker, run_step, slice_through_row

from btfolio.paper import account as accounts
from btfolio.paper.venues import venue as venues
from btfolio.strategies import CRP

PRICES = make_random_prices(4, 40, seed=1, opens=True, volatility=0.015)


@pytest.fixture
def account(tmp_path):
    return tmp_path / "account.db"


@pytest.fixture(autouse=True)
def disable_fsync(monkeypatch):
    """Disable fsync, which dominates a step's time and protects only against power loss."""
    monkeypatch.setattr(accounts, "DURABILITY_PRAGMAS", ("synchronous = OFF",))


@pytest.fixture(autouse=True)
def clear_alpaca_keys(monkeypatch):
    """Unset the APCA_ variables, so that no test can reach a real Alpaca account."""
    for name in [name for name in os.environ if name.startswith("APCA_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BTFOLIO_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def use_clock(fake, monkeypatch):
    """Make the adapters read and advance the clock of `fake`, so that no test waits."""
    monkeypatch.setattr(venues, "get_time", fake.get_time)
    monkeypatch.setattr(venues, "pause", fake.pause)


@pytest.fixture(params=["alpaca", "ibkr"])
def venue(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def trade(venue, account):
    """Return a function that steps on `row` at `time_of_day`, with the bars finished by then."""

    def trade(row, time_of_day="09:45", strategy=CRP, prices=None, params=None, **settings):
        venue.set_time(row, time_of_day)
        bars = slice_through_row(
            prices or venue.prices, row - (venue.now < venue.get_close_time(venue.day))
        )
        return run_step(
            make_venue_broker(venue, account, **settings), bars, strategy, **params or {}
        )

    return trade


@pytest.fixture
def ibkr(default_ibkr):
    default_ibkr.apply_checklist()
    return default_ibkr


@pytest.fixture
def default_ibkr(monkeypatch):
    """Yield the fake TWS with its default settings, and assert afterwards no violations."""
    monkeypatch.setattr(Client, "MaxRequests", 0)  # ib_async throttles by the real clock
    fake = FakeIB()
    fake.reset(PRICES, row=20)
    use_clock(fake, monkeypatch)
    yield fake
    fake.close()
    assert not fake.violations


@pytest.fixture
def alpaca(monkeypatch, clear_alpaca_keys):
    """Yield the fake Alpaca on the morning of row 20, and assert afterwards no violations."""
    fake = FakeAlpaca()
    fake.reset(PRICES, row=20)
    use_clock(fake, monkeypatch)
    monkeypatch.setenv("APCA_API_BASE_URL", fake.address)
    monkeypatch.setenv("APCA_API_DATA_URL", fake.address)
    monkeypatch.setenv("APCA_API_KEY_ID", KEY)
    monkeypatch.setenv("APCA_API_SECRET_KEY", SECRET)
    yield fake
    fake.close()
    assert not fake.violations
    if os.environ.get("ALPACA_OPENAPI"):
        check_against_specification(fake)


def check_against_specification(fake):
    """Validate the trading API's traffic. Market data has a separate, unchecked specification."""
    for method, path, response in set(fake.replies):
        if not path.startswith(("/v2/stocks", "/v1")):
            path = re.sub("orders/.+", "orders/{order_id}", path)
            build_validator(path, method.lower(), "responses/200").validate(json.loads(response))
    for body in fake.get_submissions():
        build_validator("/v2/orders", "post", "requestBody").validate(body)


@cache
def load_specification():
    import yaml

    with open(os.environ["ALPACA_OPENAPI"], encoding="utf-8") as file:
        return yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@cache
def build_validator(path, method, part):
    from jsonschema import Draft202012Validator as Validator

    node = load_specification()["paths"][path][method]
    for key in [*part.split("/"), "content", "application/json", "schema"]:
        node = node[key]
    schema = node | {"components": load_specification()["components"]}
    return Validator(schema, format_checker=Validator.FORMAT_CHECKER)
