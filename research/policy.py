"""The learnt policy of a bond/stock learner, as a table."""

import pandas as pd

from ..core.rule import Rule
from ..core.sleeves import Sleeves
from ..formats import format_percent
from ..reports.page import Table
from ..strategies.bond_stock.learner import Learner


def extract_policy(rule: Rule) -> pd.DataFrame | None:
    """Return a row per `state` and `action` (the stock weight), with `value` and a `best` flag.

    With several stocks, the column `asset` identifies each stock's rows. Return None if `rule` is
    not a learner.
    """
    if isinstance(rule, Sleeves):
        pairs = zip(rule.sleeves, rule.rule_runners, strict=False)
        policies_by_asset = {
            sleeve.name: policy
            for sleeve, runner in pairs
            if (policy := extract_policy(runner.rule.innermost)) is not None
        }
        if not policies_by_asset:
            return None
        return (
            pd.concat(policies_by_asset, names=["asset"])
            .reset_index(level=0)
            .reset_index(drop=True)
        )
    if not isinstance(rule, Learner) or rule.agent is None:
        return None
    states, values = rule.get_action_values()
    actions = rule.stock_weights
    index = pd.MultiIndex.from_product([states, actions], names=["state", "action"])
    is_best = values.argmax(axis=1)[:, None] == range(len(actions))
    return pd.DataFrame({"value": values.ravel(), "best": is_best.ravel()}, index).reset_index()


def build_policy_table(policy: pd.DataFrame) -> Table:
    key_columns = [key for key in ("asset", "state") if key in policy]
    min_values = policy.groupby(key_columns, sort=False)["value"].transform("min")
    best_actions = policy.assign(lead=policy["value"] - min_values)[policy["best"]]
    rows = [
        [
            *(row[key] for key in key_columns),
            format_percent(row["action"], 0),
            format_percent(row["lead"], 3),
        ]
        for row in best_actions.to_dict("records")
    ]
    caption = "The best action in each state, before fees. A state lists the latest return first."
    header = [*map(str.title, key_columns), "In the stock", "Lead over the worst action"]
    return Table("What was learnt", header, rows, caption, len(key_columns), is_long=True)
