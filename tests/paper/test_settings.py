"""Detection of changes to a strategy's code."""

from pathlib import Path

import pytest
from markets import make_random_prices
from paper_accounts import (
    run_paper_command,
)

from btfolio.paper import (
    AccountError,
)

PRICES = make_random_prices(3, 40, opens=True, volatility=0.01)


def test_code_change_stops_step_but_comment_change_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    PRICES.close.to_csv("prices.csv")
    Path("tilts_of_mine.py").write_text("FIRST = 0.2\n")
    code = (
        "from btfolio.strategies import PortfolioStrategy\nfrom tilts_of_mine import FIRST\n"
        "LAST = 0.3\nUNUSED = 1\ndef mix():\n    return [FIRST, 0.1, LAST]\n"
        "class Mine(PortfolioStrategy):\n    def decide(self, prices):\n        return mix()\n"
    )
    (rule := Path("mine.py")).write_text(code)
    for name, strategy in (("a", "mine.py:Mine"), ("b", "blend --param strategies=mine.py:Mine")):
        run_paper_command(
            *f"step --account {name}.db --data prices.csv --strategy {strategy}".split()
        )
    rule.write_text(
        code.replace("UNUSED = 1", "# A remark").replace("():\n", '():\n    "Words."\n')
    )
    run_paper_command("step", "--account", "a.db")
    for file, text in (
        (rule, code.replace("0.3", "0.7")),
        (Path("tilts_of_mine.py"), "FIRST = 0\n"),
    ):
        file.write_text(text)
        for account in ("a.db", "b.db"):
            with pytest.raises(AccountError, match=r"code was edited.*--accept-changes"):
                run_paper_command("step", "--account", account)
            run_paper_command("step", "--account", account, "--accept-changes")
