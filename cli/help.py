"""Help pages with the options grouped into sections."""

from collections import defaultdict

import click

from .configurable import ConfigurableCommand

SECTIONS = {
    "Strategy": "strategy strategies param seed seeds trade_from grid",
    "Limits and schedule": "rebalance resample max_weight groups max_group_weight max_turnover"
    " target_volatility band lot",
    "Prices": "data datasets tickers start end members index feed calendar",
    "Reading a file": "columns date_order date_format ratios returns split adjusted",
    "Costs and cash": "cost_bps commission fill cash impact delisting_return cash_rate bond_rate",
    "Judging": "benchmark risk_free_rate periods_per_year rank_by measure",
    "Account": "account holdings symbol bond_fund host port ib_account wait",
    "Going on after a stop": "accept_changes allow_missing catch_up",
    "Running": "config engine broker workers scheduler dry_run",
    "Output": "as_json out report fills",
}
SECTION_BY_OPTION = {name: title for title, names in SECTIONS.items() for name in names.split()}
MIN_OPTIONS_TO_GROUP = 10


class Command(ConfigurableCommand):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [(p.name, row) for p in self.get_params(ctx) if (row := p.get_help_record(ctx))]
        if len(options) < MIN_OPTIONS_TO_GROUP:
            super().format_options(ctx, formatter)
            return
        rows = defaultdict(list)
        for name, row in options:
            rows[SECTION_BY_OPTION.get(name or "", "Other")].append(row)
        for title in filter(rows.__contains__, [*SECTIONS, "Other"]):
            with formatter.section(title):
                formatter.write_dl(rows[title])
