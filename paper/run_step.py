"""A paper step from a `Run`, for the command line and `orders_for`."""

from dataclasses import replace

from ..core.market_data import MarketData
from ..core.prices import Prices
from ..research.run import Run
from .broker import PaperBroker
from .inputs import StepInputs, describe_strategy
from .records import State, Step
from .step import step_account


def step_run(
    run: Run, broker: PaperBroker, fill: str | None, observed: Prices | None
) -> tuple[Step, State]:
    """Step the account that `broker` describes. Cerebro is started only if `run` requires it.

    Args:
        fill: The requested fill mode, or None for the account's default.
        observed: The observed prices. Their newest bar is checked, so they are not forward-filled.
    """

    run.config.reject_unused_financing()

    def take_step() -> tuple[Step, State]:
        if not run.cerebro_requirement:
            inputs, backend = collect_inputs(run, fill, observed), broker.create_backend()
            return step_account(broker.account, inputs, backend, broker.get_step_options())[:2]
        run.build_cerebro(broker, observed, **{"fill": fill} if fill else {}).run()
        assert broker.step is not None and broker.state is not None
        return broker.step, broker.state

    return run.retry_in_cerebro(take_step)


def collect_inputs(run: Run, fill: str | None, observed: Prices | None) -> StepInputs:
    """Return the inputs of a step on the last bar of `run`. See `step_run` for the arguments."""
    prices = run.prices
    market = MarketData.from_prices(
        prices,
        with_opens=True,
        members=run.market.members,
        cash_rate=run.market.cash_rate,
        delisting_return=run.market.delisting_return,
        is_full_history=False,
    )
    run = replace(run, market=market)
    stale_assets = []
    if observed is not None:
        newest_closes = observed.close.loc[prices.dates[-1] :]
        stale_assets = [name for name in observed.assets if newest_closes[name].isna().all()]
    return StepInputs(
        describe_strategy(run.configured, run.config, run.rule),
        run.rule,
        market,
        None if run.observed is None else MarketData.from_prices(run.observed),
        run.costs,
        run.limits,
        run.terms,
        schedule=run.config.schedule,
        fill=fill,
        trade_from=run.config.trade_from,
        bond_rate=prices.bond_rate,
        source=prices.source,
        assumes_close_fill=prices.assumes_close_fill,
        stale_observed_assets=stale_assets,
        currency=prices.currency,
    )
