"""The `paper check` command."""

from decimal import Decimal

import pytest
from markets import make_random_prices
from paper_accounts import run_paper_command


def list_options(venue, tickers="A0,A1,A2"):
    options = ["--broker", venue.kind, "--strategy", "crp", "--tickers", tickers]
    return options + (["--port", venue.settings["port"]] if venue.settings else [])


def collect_problems(*options, status=1):
    """Run the checks, and return the text of each warning and failure by `(check, outcome)`."""
    result = run_paper_command("check", *options, "--json", status=status)
    assert result["passed"] == (status == 0)
    problems = [row for row in result["checks"] if row["outcome"] in ("warning", "failed")]
    assert all(row["remedy"] for row in problems)
    return {(row["check"], row["outcome"]): f"{row['detail']} {row['remedy']}" for row in problems}


@pytest.mark.parametrize("fill_options", [[], ["--fill", "close"]])
def test_working_set_up_passes_without_orders_or_files(venue, account, fill_options):
    output = run_paper_command("check", "--account", account, *list_options(venue), *fill_options)
    assert [line.split()[0] for line in output.splitlines()] == ["passed"] * 8
    assert "3 orders of up to 3" in output
    assert not venue.get_submissions()
    assert not list(account.parent.iterdir())


def test_existing_account_is_checked_with_its_options_and_is_unchanged(venue, account):
    run_paper_command("step", "--account", account, *list_options(venue))
    original_bytes = account.read_bytes()
    venue.set_time(21)
    assert not collect_problems("--account", account, status=0)
    assert account.read_bytes() == original_bytes
    assert len(venue.get_submissions()) == 3


def test_unknown_symbol_fails_only_its_own_checks(venue):
    problems = collect_problems(*list_options(venue, "A0,NOPE,A1"))
    assert problems.keys() == {("symbols", "failed"), ("bars", "failed")}
    assert all("NOPE" in text for text in problems.values())


def test_target_below_one_share_warns(venue):
    venue.cash, venue.non_fractionable = Decimal(50), {"A0"}
    problems = collect_problems(*list_options(venue), status=0)
    assert "A0" in problems["order sizes", "warning"]


def test_default_tws_settings_are_each_reported(default_ibkr, tmp_path):
    options = list_options(default_ibkr)
    problems = collect_problems(*options, "--fill", "close")
    assert "Read-Only API" in problems["trading", "failed"]
    assert "--feed yahoo" in problems["bars", "failed"]
    assert "live market data" in problems["quotes", "failed"]
    default_ibkr.prices.close[:20].to_csv(file := tmp_path / "prices.csv")
    options[4:6] = "--data", file
    assert "Bypass Order Precautions" in collect_problems(*options)["order sizes", "warning"]
    assert not default_ibkr.placed


def test_live_login_fails(ibkr):
    ibkr.accounts = ["U123"]
    assert collect_problems(*list_options(ibkr)).keys() == {("paper account", "failed")}


def test_blocked_account_and_wrong_keys_fail(alpaca, monkeypatch):
    alpaca.account["status"], alpaca.untradable = "ACCOUNT_CLOSED", {"A1"}
    problems = collect_problems(*list_options(alpaca))
    assert "ACCOUNT_CLOSED" in problems["trading", "failed"]
    assert "no purchases of A1" in problems["symbols", "failed"]
    monkeypatch.setenv("APCA_API_SECRET_KEY", "wrong")
    assert "current keys" in collect_problems(*list_options(alpaca))["connection", "failed"]


def test_local_account_checks_its_bars(tmp_path):
    close, file = make_random_prices(2, 10).close, tmp_path / "prices.csv"
    close.to_csv(file)
    assert not collect_problems("--strategy", "crp", "--data", file, status=0)
    close.assign(A1=close.A1[:-1]).to_csv(file)
    assert "A1" in collect_problems("--strategy", "crp", "--data", file)["bars", "failed"]


def test_option_that_a_step_rejects_fails(alpaca):
    problems = collect_problems(*list_options(alpaca), "--fill", "open")
    assert "leave out fill" in problems["order sizes", "failed"]
