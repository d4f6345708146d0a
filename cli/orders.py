"""The `orders` command."""

from typing import Any

import click

from ..reports.account_text import describe_trade_list
from . import options as shared
from .help import Command
from .printing import print_json, print_lines
from .terminal import show_progress
lazy from ..errors import SettingError
lazy from ..files import check_writable, resolve_paths
lazy from ..paper import orders_for
lazy from ..reports.csv_files import write_csv

ORDER_OPTIONS = ("allow_missing", "adjusted", "calendar", "rebalance_now")


@click.command(cls=Command, short_help="Say what to trade now, from a file of holdings.")
@shared.strategy_option
@click.option(
    "--holdings", metavar="FILE", required=True, help="asset,shares or a broker's export."
)
@shared.parameter_options
@shared.data_options
@shared.cost_options
@shared.calendar_option
@shared.allow_missing_option
@click.option("--rebalance-now", is_flag=True, help="Trade as if the strategy started today.")
@shared.json_option
@click.option("--out", metavar="FILE.csv", help="Also write the orders.")
def orders(strategy: str, holdings: str, as_json: bool, out: str | None, **options: Any) -> None:
    """Say what to trade now, with no account or broker. --lot 1 gives whole shares.

    The strategy learns from all of the prices, and its target on the newest bar is sized at that
    bar's closes, after costs. --cash gives the cash of holdings that have no row for it.
    """
    if not (options["data"] or options["tickers"]):
        raise SettingError("orders requires prices: give --data or --tickers.")
    with show_progress():
        prices, keywords = shared.read_run_arguments(
            options | {"holdings": holdings}, default_data=""
        )
        order_options = {key: options[key] for key in ORDER_OPTIONS}
        trade_list = orders_for(strategy, prices, **order_options, **keywords)
    if out:
        check_writable(out, inputs=(*trade_list.inputs, *resolve_paths(holdings)))
        write_csv(trade_list.orders, out, index=False)
    if as_json:
        print_json(trade_list.to_dict())
    else:
        print_lines(*describe_trade_list(trade_list.to_dict()))
        for note in trade_list.notes:
            print_lines(f"Note: {note}", err=True)
