"""Tests of downloads through the real yfinance, with a fake Yahoo mounted on its session."""

import json
import logging
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
import yfinance

from btfolio import progress
from btfolio.errors import DataError, SettingError
from btfolio.feeds import download_prices
from btfolio.feeds.yahoo import client as yahoo_client
from btfolio.feeds.yahoo import download as yahoo

LISTINGS = {
    "AAA": ("USD", "America/New_York"),
    "BBB": ("USD", "America/New_York"),
    "^CCC": ("USD", "America/New_York"),
    "EAST": ("USD", "Asia/Tokyo"),
    "PENCE.L": ("GBp", "Europe/London"),
    "GBPUSD=X": ("USD", "Europe/London"),
    "POUND.L": ("GBP", "Europe/London"),
}
DAYS = pd.bdate_range("2024-01-02", "2024-04-30").drop(pd.Timestamp("2024-02-19"))


class FakeYahoo(requests.adapters.BaseAdapter):
    """Fake transport. Closes rise by 1 a day from 100, opens are 1 lower; `factor` adjusts both."""

    def __init__(self, cache_directory):
        self.cache_directory = cache_directory
        self.session = requests.Session()
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, self)
        self.factor = 0.5
        self.chart_requests, self.retry_delays = [], []
        self.rate_limit_counts = {}
        self.offline = self.omits_last_close = False
        self.reports_session = True
        self.split = self.error_response = self.edit_result = None
        self.set_time("2024-03-13 18:00")

    def set_time(self, new_york_time):
        self.now = pd.Timestamp(new_york_time, tz="America/New_York").tz_convert("UTC")

    def download(self, *args, **options):
        return download_prices(
            *args, session=self.session, **{"cache_dir": self.cache_directory} | options
        )

    def send(self, request, **options):
        if self.offline:
            raise requests.ConnectionError("no route")
        url = urlsplit(request.url)
        response = requests.Response()
        response.url, response.request = request.url, request
        response.status_code, body = 200, "crumb"
        if "/chart/" in url.path:
            response.status_code, body = self.build_chart_response(
                unquote(url.path.split("/")[-1]), url.query
            )
        elif "/quote" in url.path:
            body = json.dumps({"quoteResponse": {"result": []}})
        response._content = body.encode()
        return response

    def build_chart_response(self, ticker, query):
        if len(self.retry_delays) < self.rate_limit_counts.get(ticker, 0):
            return 429, "Too Many Requests"
        if ticker not in LISTINGS:
            error = {"code": "Not Found", "description": "No data found"}
            return 404, json.dumps({"chart": {"result": None, "error": error}})
        start_seconds = int(parse_qs(query).get("period1", [0])[0])
        if "period1" in query:
            self.chart_requests.append(ticker)
            if self.error_response:
                return self.error_response
            if self.now.timestamp() - start_seconds > 100 * 365 * 86_400:
                error = {"code": "Unprocessable Entity", "description": "Only 100 years allowed"}
                return 422, json.dumps({"chart": {"result": None, "error": error}})
        currency, zone = LISTINGS[ticker]
        open_times = (DAYS + pd.Timedelta("9h30min")).tz_localize(zone)
        seconds = np.array([int(open_time.timestamp()) for open_time in open_times])
        has_opened = (open_times <= self.now) & (seconds >= start_seconds)
        close = (100.0 + np.arange(len(DAYS)))[has_opened]
        quote = {"close": close, "open": close - 1, "high": close + 1, "low": close - 2}
        quote = {field: values.tolist() for field, values in quote.items()}
        adjusted = (close * self.factor).tolist()
        if self.omits_last_close:
            quote["close"][-1] = adjusted[-1] = None
        meta = {"currency": currency, "exchangeTimezoneName": zone, "instrumentType": "EQUITY"}
        if self.reports_session:
            open_time = int(seconds[self.now.tz_convert(zone).date() >= DAYS.date][-1])
            period = {"start": open_time, "end": open_time + 23_400, "gmtoffset": 0, "timezone": ""}
            meta["currentTradingPeriod"] = {"regular": period}
        result = {
            "meta": meta | {"validRanges": ["1d", "max"]},
            "timestamp": seconds[has_opened].tolist(),
            "indicators": {
                "quote": [quote | {"volume": [1000] * len(close)}],
                "adjclose": [{"adjclose": adjusted}],
            },
        }
        if self.split:
            split = {"date": int(seconds[self.split]), "numerator": 4, "denominator": 1}
            result["events"] = {"splits": {str(split["date"]): split | {"splitRatio": "4:1"}}}
        if self.edit_result:
            self.edit_result(ticker, result)
        return 200, json.dumps({"chart": {"result": [result], "error": None}})

    def close(self):
        pass


@pytest.fixture(scope="module", autouse=True)
def isolate_yfinance_cache(tmp_path_factory):
    yfinance.set_tz_cache_location(str(tmp_path_factory.mktemp("yfinance")))


@pytest.fixture
def fake_yahoo(tmp_path, monkeypatch):
    fake_yahoo = FakeYahoo(tmp_path / "cache")
    monkeypatch.setattr(yahoo, "_get_current_time", lambda: fake_yahoo.now)
    monkeypatch.setattr(yahoo_client, "sleep", fake_yahoo.retry_delays.append)
    return fake_yahoo


def get_last_day(prices):
    return str(prices.dates[-1].date())


def test_download_adjusts_prices_keeps_ticker_order_and_includes_end(fake_yahoo):
    prices = fake_yahoo.download("bbb, AAA,^ccc,BBB", "2024-01-03", "2024-01-05")
    assert prices.assets == ["BBB", "AAA", "^CCC"]
    assert list(prices.dates) == list(DAYS[1:4])
    assert prices.close["AAA"].tolist() == [50.5, 51, 51.5]
    assert prices.open["AAA"].tolist() == [50, 50.5, 51]


def test_tickers_in_different_time_zones_align_by_date(fake_yahoo):
    prices = fake_yahoo.download(["AAA", "EAST"], end="2024-02")
    assert list(prices.dates) == list(DAYS[DAYS < "2024-03"])
    assert prices.close["AAA"].equals(prices.close["EAST"])


def test_download_excludes_incomplete_bar(fake_yahoo):
    observed = []
    for time in (
        "13 08:00",
        "13 12:00",
        "13 16:05",
        "13 16:30",
        "13 23:00",
        "14 12:00",
        "14 17:00",
    ):
        fake_yahoo.set_time(f"2024-03-{time}")
        observed.append(
            (get_last_day(fake_yahoo.download("AAA"))[-2:], len(fake_yahoo.chart_requests))
        )
    assert observed == [("12", 1), ("12", 1), ("12", 1), ("13", 2), ("13", 2), ("13", 3), ("14", 4)]


def test_current_day_is_excluded_without_session_metadata(fake_yahoo):
    fake_yahoo.reports_session = False
    assert get_last_day(fake_yahoo.download("AAA")) == "2024-03-12"


def test_late_bar_is_requested_again(fake_yahoo):
    fake_yahoo.omits_last_close = True
    assert get_last_day(fake_yahoo.download("AAA", end="2024-03-13")) == "2024-03-12"
    fake_yahoo.omits_last_close = False
    assert get_last_day(fake_yahoo.download("AAA", end="2024-03-13")) == "2024-03-13"


def test_a_cached_period_needs_no_network(fake_yahoo):
    fake_yahoo.set_time("2024-03-15 18:00")
    original = fake_yahoo.download("AAA", "2024-01-10")
    fake_yahoo.offline = True
    fake_yahoo.set_time("2024-03-17 12:00")  # Sunday
    assert fake_yahoo.download("AAA", "2024-01-10").close.equals(original.close)
    fake_yahoo.set_time("2024-04-17 12:00")
    assert get_last_day(fake_yahoo.download("AAA", "2024-02-01", "2024-02-19")) == "2024-02-16"


def test_stale_cache_raises_when_offline(fake_yahoo):
    fake_yahoo.download("AAA")
    fake_yahoo.offline = True
    fake_yahoo.set_time("2024-03-14 18:00")
    with pytest.raises(DataError, match=r"AAA \(cached to 2024-03-13\), BBB: Yahoo cannot be"):
        fake_yahoo.download("AAA,BBB")


def test_longer_period_replaces_cached_history(fake_yahoo):
    fake_yahoo.download("AAA", "2024-02-01")
    fake_yahoo.factor = 0.25
    fake_yahoo.set_time("2024-03-20 18:00")
    for start in ("2024-03-01", "2024-02-01", "2024-01-02"):
        assert (fake_yahoo.download("AAA", start).close["AAA"].diff().dropna() == 0.25).all()
    assert len(fake_yahoo.chart_requests) == 3


def test_error_lists_failed_tickers_and_others_are_cached(fake_yahoo, caplog):
    with pytest.raises(DataError, match="NOPE, GONE: unknown to Yahoo"):
        fake_yahoo.download("NOPE,AAA,GONE")
    fake_yahoo.offline = True
    assert fake_yahoo.download("AAA").assets == ["AAA"]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert yfinance.config.debug.hide_exceptions
    assert not logging.getLogger("yfinance").disabled


def test_period_before_listing_raises_no_prices_error(fake_yahoo):
    with pytest.raises(DataError, match="AAA: no prices in this period"):
        fake_yahoo.download("AAA", "2020", "2021")


def test_rate_limit_is_retried_with_backoff(fake_yahoo):
    fake_yahoo.rate_limit_counts = {"BBB": 2}
    assert fake_yahoo.download("AAA,BBB").assets == ["AAA", "BBB"]
    assert fake_yahoo.retry_delays == [2, 5]


def test_persistent_rate_limit_aborts_and_keeps_completed_downloads(fake_yahoo):
    fake_yahoo.rate_limit_counts = {"BBB": 99}
    with pytest.raises(DataError, match=r"BBB, \^CCC: Yahoo's rate limit"):
        fake_yahoo.download("AAA,BBB,^CCC")
    fake_yahoo.rate_limit_counts = {}
    fake_yahoo.download("AAA,BBB,^CCC")
    assert fake_yahoo.chart_requests == ["AAA", "BBB", "^CCC"]


@pytest.mark.parametrize("tickers", ["AAA,POUND.L", "PENCE.L,POUND.L"])
def test_mixed_currencies_are_rejected(fake_yahoo, tickers):
    for _ in ("downloaded", "cached"):
        with pytest.raises(DataError, match=r"different currencies.*GBP: POUND\.L"):
            fake_yahoo.download(tickers)


@pytest.mark.parametrize("byte_count", [0, 300])
def test_corrupt_cache_file_is_downloaded_again(fake_yahoo, byte_count):
    expected = fake_yahoo.download("AAA")
    (file,) = fake_yahoo.cache_directory.iterdir()
    file.write_bytes(file.read_bytes()[:byte_count])
    assert fake_yahoo.download("AAA").close.equals(expected.close)


def test_unwritable_cache_adds_note(fake_yahoo):
    fake_yahoo.cache_directory.write_text("a file, not a directory")
    assert "not cached" in fake_yahoo.download("AAA").notes[1]


def test_download_uses_cache_environment_variable_and_reports_progress(
    fake_yahoo, monkeypatch, tmp_path
):
    monkeypatch.setenv("BTFOLIO_CACHE_DIR", str(tmp_path / "elsewhere"))
    steps = []

    @contextmanager
    def display(label, total):
        steps.append(total)
        yield steps.append

    with progress.use_display(display):
        fake_yahoo.download("AAA,BBB", cache_dir=None)
    assert steps == [2, 1, 1]
    assert len(list((tmp_path / "elsewhere").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" , "], "at least one"),
        (["BRK/B"], "BRK-B"),
        (["AAA", "2024-03-01", "2024-02-01"], "before the start"),
        (["AAA", "2030-01-01"], "future"),
        (["AAA", "01/02/2024"], "2015-01-31"),
    ],
)
def test_invalid_arguments_are_rejected_before_download(fake_yahoo, arguments, message):
    with pytest.raises(SettingError, match=message):
        fake_yahoo.download(*arguments)
    assert not fake_yahoo.chart_requests


def test_as_traded_closes_reverse_later_splits(fake_yahoo):
    fake_yahoo.split = 3
    prices = fake_yahoo.download("AAA", "2024-01-03", "2024-01-08")
    assert prices.as_traded["AAA"].tolist() == [404, 408, 103, 104]
    assert prices.close["AAA"].tolist() == [50.5, 51, 51.5, 52]


def test_cache_without_as_traded_closes_is_readable(fake_yahoo):
    original = fake_yahoo.download("AAA")
    stored = dict(np.load(file := next(fake_yahoo.cache_directory.iterdir())))
    np.savez(file, **stored | {"bars": stored["bars"][:, :5]})
    fake_yahoo.offline = True
    assert fake_yahoo.download("AAA").close.equals(original.close)


def test_default_range_is_under_100_years_and_longer_range_reports_reason(fake_yahoo):
    fake_yahoo.set_time("2028-03-13 18:00")
    fake_yahoo.reports_session = False
    assert len(fake_yahoo.download("AAA")) == len(DAYS)
    with pytest.raises(DataError, match="Only 100 years allowed"):
        fake_yahoo.download("BBB", "1900")


def test_http_error_page_is_treated_as_outage(fake_yahoo):
    fake_yahoo.error_response = 503, "<html>Service Unavailable</html>"
    with pytest.raises(DataError, match="AAA, BBB: Yahoo cannot be reached"):
        fake_yahoo.download("AAA,BBB")
    assert "BBB" not in fake_yahoo.chart_requests


def test_negative_adjusted_closes_suggest_later_start(fake_yahoo):
    fake_yahoo.factor = -0.5
    with pytest.raises(DataError, match="negative up to 2024-03-13; start later"):
        fake_yahoo.download("POUND.L", "2024-01-02")


def test_currency_option_converts_at_yahoos_rates(fake_yahoo):
    fake_yahoo.factor = 1
    with pytest.raises(DataError, match="--currency USD"):
        fake_yahoo.download("AAA,PENCE.L")
    prices = fake_yahoo.download("AAA,PENCE.L", currency="USD")
    dollars = prices.close["AAA"]  # the fake quotes the rate as it does every price
    assert prices.close["PENCE.L"].tolist() == pytest.approx(list(dollars * dollars / 100))
    assert (prices.currency, fake_yahoo.chart_requests[-1]) == ("USD", "GBPUSD=X")


def test_download_in_pence_is_converted_to_pounds(fake_yahoo):
    pence, pounds = fake_yahoo.download("PENCE.L"), fake_yahoo.download("POUND.L")
    assert (pence.currency, pounds.currency) == ("GBP", "GBP")
    np.testing.assert_allclose(pence.as_traded, pounds.as_traded / 100)


@pytest.mark.parametrize(
    ("fall", "dividend", "gain", "adjustment", "is_corrected"),
    [
        (5, 5, 0, 0, True),
        (8, 8, 8, 16, True),
        (5, 5, 0, 5, False),
        (8, 4, 4, 8, False),
        (0, 50, 0, 0, False),
    ],
    ids=["omitted", "counted twice", "correct", "separate gain", "false dividend"],
)
def test_distributions_leave_flat_total_return(
    fake_yahoo, fall, dividend, gain, adjustment, is_corrected
):
    def add_distribution(ticker, result):
        is_before = np.arange(len(result["timestamp"])) < 20
        close = np.where(is_before, 100.0, 100.0 - fall)
        quote, time = result["indicators"]["quote"][0], result["timestamp"][20:][:1]
        quote |= dict.fromkeys(("open", "high", "low", "close"), close.tolist())
        result["indicators"]["adjclose"] = [{"adjclose": (close - is_before * adjustment).tolist()}]
        result["meta"]["instrumentType"] = "MUTUALFUND"
        result["events"] = {
            name: {str(second): {"date": second, "amount": amount} for second in time}
            for name, amount in {"dividends": dividend, "capitalGains": gain}.items()
            if amount
        }

    fake_yahoo.edit_result = add_distribution
    for _ in ("downloaded", "cached"):
        prices = fake_yahoo.download("AAA")
        np.testing.assert_allclose(prices.close, 100 - fall)
        assert any("AAA on 2024-01-30" in note for note in prices.notes) == is_corrected
