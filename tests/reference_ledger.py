"""A slow reference implementation of docs/accounting.md that shares no code with btfolio."""

import math
from itertools import pairwise
from statistics import median_low
from types import SimpleNamespace

import pandas as pd

BOND = "bond"


class Asset:
    """One asset's prices and status on each bar."""

    def __init__(self, name, prices, intervals):
        dates = list(prices.dates)
        self.days = ((prices.dates - dates[0]) / pd.Timedelta(days=1)).tolist()
        closes = prices.close[name].tolist()
        volumes = [None] * len(dates) if prices.volume is None else prices.volume[name].tolist()
        opens = [math.nan] * len(dates) if prices.open is None else prices.open[name].tolist()
        self.last_close, self.priced, with_volume = [], [], []
        for close, volume in zip(closes, volumes, strict=True):
            previous, traded = (
                self.last_close[-1] if self.last_close else 0.0,
                bool(volume and volume > 0),
            )
            is_stale = close == previous and not traded and 2 * sum(with_volume) > len(with_volume)
            self.priced.append(not math.isnan(close) and not is_stale)
            self.last_close.append(close if self.priced[-1] else previous)
            if self.priced[-1]:
                with_volume.append(traded)
        self.open = [
            raw_open if self.priced[t] and raw_open > 0 else self.last_close[t]
            for t, raw_open in enumerate(opens)
        ]
        self.member = [
            intervals is None
            or name == BOND
            or any(a <= day < b for a, b in intervals.get(name, []))
            for day in dates
        ]
        self.suspended, self.unlisted, self.price_count = [], [], []
        listing = []
        for t in range(len(dates)):
            if self.priced[t]:
                listing.append(t)
            suspended = not listing or self._get_elapsed_days(
                listing[-1], t
            ) > self._get_suspension_timeout(listing)
            if listing and suspended and self._is_delisted_after(listing[-1]):
                listing = []
            self.suspended.append(suspended), self.unlisted.append(not listing)
            self.price_count.append(len(listing))

    def _get_elapsed_days(self, first_row, last_row):
        return self.days[last_row] - self.days[first_row]

    def _get_suspension_timeout(self, rows):
        intervals = [self._get_elapsed_days(a, b) for a, b in pairwise(rows[-22:])]
        return max(14, 5 * median_low(intervals or [0]))

    def _is_delisted_after(self, row):
        later_rows = [t for t in range(row + 1, len(self.days)) if self.priced[t]]
        return not later_rows or self._get_elapsed_days(row, later_rows[0]) > 366

    def is_in_universe(self, t, warm_up=0):
        return not self.suspended[t] and self.member[t] and self.price_count[t] >= warm_up

    def must_sell(self, t):
        return self.unlisted[t] or not self.member[t]


class ReferenceLedger:
    """`rule(date, weights)` returns weights by name, or None. `rule=None` is buy-and-hold."""

    def __init__(self, prices, rule=None, *, intervals=None, warm_up=0, **options):
        self.assets = {name: Asset(name, prices, intervals) for name in prices.assets}
        self.dates, self.rule, self.warm_up = prices.dates, rule, warm_up
        self.fill, self.lot = options["fill"], options.get("lot")
        self.rate, self.band = options.get("cost_bps", 0) / 1e4, options.get("band", 0)
        self.allocation, self.cash = options.get("allocation", 1), options.get("cash", 1e5)
        self.schedule, self.trade_from = options.get("rebalance"), options.get("trade_from")
        self.shares = dict.fromkeys(self.assets, 0.0)
        self.order, self.carried, self.deferred, self.traded_first = {}, set(), set(), set()
        self.marks = {}
        self.on_margin = options.get("allow_short", False) or options.get("max_leverage", 1) > 1
        self.borrow_fee, self.margin_rate = options.get("borrow_fee", 0), options.get("margin_rate")
        self.maintenance_margin = options.get("maintenance_margin", 0.25)
        self.cash_rate, self.flows = options.get("cash_rate", 0), options.get("cash_flows", [])
        self.flow_growth = options.get("cash_flow_growth", 0)
        self.target_gross = self.unpaid = self.idle_cash = self.financing_costs = 0.0
        self.units, self.first_row, self.closure = 1.0, None, None
        self.balances, self.margin_calls = {}, []
        if self.schedule is not None:
            self.periods = list(self.dates.to_period(self.schedule[0].upper()))

    def compute_equity(self):
        start = next(t for t in range(len(self.dates)) if self._get_universe(t))
        if self.trade_from is not None:
            start = max(start, int((self.dates < self.trade_from).sum()) - 1)
        values, target, pending = {}, None, False
        for t, date in enumerate(self.dates):
            if self.rule is None:
                decision = {name: 1 for name in self._get_universe(t) if name != BOND}
                changed = t == start or (
                    t > start and self._get_universe(t) != self._get_universe(t - 1)
                )
                target, pending = decision, pending or changed
            elif (
                self._get_universe(t)
                and (decision := self.rule(date, self._get_weights(t))) is not None
            ):
                target, pending = decision, True
            rebalance = pending and (t == start or (t > start and self._is_period_start(t)))
            pending = pending and not rebalance
            if values or rebalance:
                self.first_row = t if self.first_row is None else self.first_row
                self._test_solvency(t)
                self.balances[date] = self._compute_value(self._get_closes(t))
                values[date] = self.balances[date] / self.units
            if self.closure == "depleted":
                values[date] = self.last_withdrawal / self.units
                break
            if t + 1 < len(self.dates) and not self.closure:
                if self.fill != "close":
                    self._accrue_interest(t)
                self._book_bar(t, target if rebalance else None)
                if self.fill == "close":
                    self._accrue_interest(t)
        return pd.Series(values)

    def _get_closes(self, t):
        return {name: asset.last_close[t] for name, asset in self.assets.items()}

    def _compute_gross_value(self, marks, names=None):
        return sum(abs(self.shares[n]) * marks[n] for n in (marks if names is None else names))

    def _close_account(self, closure):
        self.cash, self.shares, self.closure = 0.0, dict.fromkeys(self.assets, 0.0), closure

    def _test_solvency(self, t):
        closes = self._get_closes(t)
        if not self.on_margin or self.closure:
            return
        if self._compute_value(closes) <= 0:
            self._close_account("bankrupt")
        elif self._compute_value(closes) < self.maintenance_margin * self._compute_gross_value(
            closes
        ):
            self.margin_calls.append(t)

    def _accrue_interest(self, t):
        """Book the interest and borrow fees from the close of `t` to the next."""
        if self.first_row is None:
            return
        years, cost = (self.dates[t + 1] - self.dates[t]).days / 365.25, 0.0
        if self.on_margin:
            short_value = -sum(min(self.shares[n], 0) * p for n, p in self._get_closes(t).items())
            cost = short_value * ((1 + self.borrow_fee) ** years - 1)
            cost += max(-self.cash, 0) * ((1 + self.margin_rate) ** years - 1)
        self.cash += max(self.cash, 0) * ((1 + self.cash_rate) ** years - 1) - cost
        self.financing_costs += cost

    def _get_scheduled_flow(self, t, value):
        """Return the net deposit of the close of `t`, for an account that is worth `value`."""
        if self.first_row is None:
            return 0.0
        amount, factor = 0.0, 1.0
        for flow in self.flows:
            if isinstance(flow, pd.Series):
                is_new = flow.index > self.dates[t - 1] if t else True
                amount += flow[is_new & (flow.index <= self.dates[t])].sum()
            elif t > self.first_row:
                size, period = flow.split(":")
                previous, current = self.dates[t - 1 : t + 1].to_period(period[0].upper())
                period_count = (current - previous).n
                year_count = self.dates[t].year - self.dates[self.first_row].year
                if size.endswith("%"):
                    factor *= (1 + float(size[:-1]) / 100) ** period_count
                else:
                    amount += float(size) * period_count * (1 + self.flow_growth) ** year_count
        return amount + (factor - 1) * value

    def _get_universe(self, t):
        return [
            name for name, asset in self.assets.items() if asset.is_in_universe(t, self.warm_up)
        ]

    def _is_period_start(self, t):
        return self.schedule is None or self.periods[t - 1] != self.periods[t]

    def _compute_value(self, marks):
        return self.cash + sum(self.shares[name] * marks[name] for name in marks)

    def _get_weights(self, t):
        market_values = {
            name: self.shares[name] * asset.last_close[t] for name, asset in self.assets.items()
        }
        universe, value = self._get_universe(t), self.cash + sum(market_values.values())
        universe_value = sum(abs(market_values[name]) for name in universe)
        locked_value = sum(map(abs, market_values.values())) - universe_value
        capital = max(self.allocation * value - locked_value, universe_value)
        if self.on_margin and universe_value + locked_value > self.allocation * value:
            capital = self.allocation * value * universe_value / (universe_value + locked_value)
        return {name: market_values[name] and market_values[name] / capital for name in universe}

    def _book_bar(self, t, target):
        assets, fill_row = self.assets, t if self.fill == "close" else t + 1
        marks = {
            n: (a.open if self.fill == "open" else a.last_close)[fill_row]
            for n, a in assets.items()
        }
        must_sell = {name for name, asset in assets.items() if asset.must_sell(t)}
        closed = {name for name, asset in assets.items() if not asset.priced[fill_row]}
        untradable = {name for name in closed if not assets[name].unlisted[t]}
        suspended = {name for name, asset in assets.items() if asset.suspended[t]} - must_sell
        if self.rule is None:
            is_new = self._update_market_weights(target, must_sell - untradable, marks)
            self.target_gross, suspended = self.allocation, set()
        elif is_new := target is not None:
            self.order, self.carried = target, suspended
            self.target_gross = self.allocation * sum(map(abs, target.values()))
        bar = SimpleNamespace(
            marks=marks, must_sell=must_sell, closed=closed, untradable=untradable
        )
        value, is_margin_call = self._compute_value(marks), t in self.margin_calls
        if value <= 0:
            is_due = is_new or is_margin_call or self.deferred - untradable - must_sell
            sold = assets.keys() - suspended if is_due else must_sell
            self._execute_trades(dict.fromkeys(sold - untradable, 0.0), marks)
            return
        has_deferred = bool(self.deferred) and not is_new
        illiquid = untradable | {n for n in assets if assets[n].suspended[t]} - must_sell
        illiquid |= self.carried - must_sell if has_deferred else set()
        flow = self._pay_flow(self.unpaid + self._get_scheduled_flow(t, value), illiquid, marks)
        if self.closure:
            return
        has_traded = self._follow_order(bar, is_new, 0 if is_margin_call else self.band)
        if not has_traded and (flow or is_margin_call):
            if self.deferred and not is_margin_call:
                self._follow_order(bar, False, 0, is_due=True)
            else:
                self.carried = suspended
                self._hold_present_weights(
                    bar, value - self.idle_cash * (not is_margin_call), is_margin_call
                )
        elif not has_traded:
            self._execute_trades(dict.fromkeys(must_sell - untradable, 0.0), marks)
        if flow > 0:
            self.units *= (value + flow) / value
        elif flow < 0:
            self.units *= self._compute_value(marks) / (self._compute_value(marks) - flow)

    def _pay_flow(self, requested, illiquid, marks):
        """Add as much of `requested` to the cash as sales can fund, and return that amount."""
        sales = dict.fromkeys(self.assets.keys() - illiquid, 0.0)
        available = self.cash - self._compute_net_cost(sales, marks)
        available += sum(min(self.shares[name], 0) * marks[name] for name in illiquid)
        flow = requested
        if requested < 0 and available + requested <= 0:
            if not any(self.shares[name] for name in illiquid):
                self.last_withdrawal = max(available, 0)
                self._close_account("depleted")
                return 0.0
            flow = -available if available > 1e-6 else 0.0
        self.cash, self.unpaid = self.cash + flow, requested - flow
        return flow

    def _hold_present_weights(self, bar, previous_value, is_margin_call):
        """Rebalance to the weights before the flow, scaled down for a margin call."""
        marks, outside = bar.marks, self.carried | bar.must_sell
        locked = self.carried | (bar.must_sell & bar.untradable)
        locked_weight = self._compute_gross_value(marks, locked) / self._compute_value(marks)
        weights = {
            n: self.shares[n] and self.shares[n] * marks[n] / previous_value
            for n in marks
            if n not in outside
        }
        exposure = gross = sum(map(abs, weights.values()))
        if is_margin_call:
            exposure = max(min(gross, self.target_gross - locked_weight), 0)
        if self.rule is None:
            is_fully_invested = self.allocation == 1 and not is_margin_call
            self._follow_order(
                bar, True, 0, allocation=is_fully_invested or exposure + locked_weight
            )
            return
        leverage = max((exposure + locked_weight) / self.allocation, 1)
        share = self.allocation - locked_weight / leverage
        self.order = {
            n: w and exposure and w * exposure / gross / share for n, w in weights.items()
        }
        self._follow_order(bar, True, 0)

    def _follow_order(self, bar, is_new, band, is_due=False, allocation=None):
        """Trade the latest rebalance if it is new or can resume. Return whether it was traded."""
        assets, marks, must_sell = self.assets, bar.marks, bar.must_sell
        frozen = bar.untradable | (self.carried - must_sell)
        if not (is_new or is_due or self.deferred - frozen - must_sell):
            return False
        value = self._compute_value(marks)
        if self.rule is None:
            self._drift_weights(marks)
            locked, target_weights = set(), self.order
        else:
            locked = frozen & (self.carried | must_sell)
            target_weights = {n: weight for n, weight in self.order.items() if n not in must_sell}
        weights = {name: self.shares[name] * marks[name] / value for name in locked}
        leverage = max(sum(map(abs, self.order.values())), 1)
        allocation = self.allocation if allocation is None else allocation
        share = max(allocation - sum(map(abs, weights.values())) / leverage, 0)
        weights |= {
            name: share * target_weights.get(name, 0) for name in assets if name not in locked
        }
        deviations = [self.shares[name] * marks[name] / value - weights[name] for name in assets]
        if is_new and band and max(abs(sum(deviations)), *map(abs, deviations)) <= band:
            self.deferred, self.traded_first = set(), set()
            return False
        involved = {n for n in assets if self.shares[n] or self.order.get(n)}
        involved -= must_sell | self.carried
        pending = involved if is_new else involved & (self.deferred | self.traded_first)
        self.deferred = pending & bar.closed
        self.traded_first = pending - bar.closed if is_new else set()
        self._rebalance_positions(weights, frozen, marks, value)
        return True

    def _update_market_weights(self, target_weights, sold, marks):
        """Update the cost-free buy-and-hold weights. Return True if the asset set changed."""
        added = [name for name in target_weights or [] if name not in self.order]
        if added:
            self._drift_weights(marks)
            asset_count = len(self.order) + len(added)
            retained = {name: w * len(self.order) / asset_count for name, w in self.order.items()}
            self.order = retained | dict.fromkeys(added, 1 / asset_count)
        removed = sold & self.order.keys()
        self.order = {name: w for name, w in self.order.items() if name not in removed}
        return bool(added or removed)

    def _drift_weights(self, marks):
        drifted = {
            name: weight * (marks[name] / self.marks[name] if self.shares[name] else 1)
            for name, weight in self.order.items()
        }
        self.order, self.marks = {n: w / sum(drifted.values()) for n, w in drifted.items()}, marks

    def _rebalance_positions(self, weights, frozen, marks, value):
        def compute_targets(wealth):
            exact = {n: w and wealth * w / marks[n] for n, w in weights.items() if n not in frozen}
            return {
                name: math.trunc(shares / self.lot * (1 + 1e-13)) * self.lot
                if self.lot and name != BOND
                else shares
                for name, shares in exact.items()
            }

        def is_affordable(wealth):
            return compute_surplus(wealth) >= -1e-13 * value

        def compute_surplus(wealth):
            """Return the equity beyond what the gross exposure of `weights` requires."""
            targets, gross = compute_targets(wealth), sum(map(abs, weights.values()))
            positions = [shares * marks[name] for name, shares in (self.shares | targets).items()]
            equity = self.cash - self._compute_net_cost(targets, marks) + sum(positions)
            required = sum(map(abs, positions)) / max(gross, 1) + max(1 - gross, 0) * wealth
            return equity - required

        low, high = 0.0, value
        if is_affordable(value) or compute_targets(value).items() <= self.shares.items():
            low = value
        while high - low > 1e-14 * value:
            middle = (low + high) / 2
            low, high = (middle, high) if is_affordable(middle) else (low, middle)
        self.idle_cash = max(compute_surplus(low), 0)
        self._execute_trades(compute_targets(low if low > 1e-11 * value else 0.0), marks)

    def _compute_net_cost(self, targets, marks):
        trade_values = {
            name: (shares - self.shares[name]) * marks[name] for name, shares in targets.items()
        }
        return sum(v + self.rate * abs(v) * (name != BOND) for name, v in trade_values.items())

    def _execute_trades(self, targets, marks):
        dust = 1e-10 * self._compute_value(marks)
        targets = {
            n: s for n, s in targets.items() if not s or abs(s - self.shares[n]) * marks[n] > dust
        }
        self.cash -= self._compute_net_cost(targets, marks)
        self.shares |= targets
