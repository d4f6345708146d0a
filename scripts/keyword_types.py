"""Print research/keywords.py, from `RunConfig` and the parameters of the built-in strategies."""

import subprocess
import sys
from annotationlib import Format, get_annotations
from collections import defaultdict
from keyword import iskeyword

from btfolio.core.config import RunConfig, get_options
from btfolio.strategies import registered

HEADER = '''"""The types of `backtest`'s keywords. `scripts/keyword_types.py` prints this."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol, TypedDict, overload

from ..brokers.parsing import Commission
from ..core.config import Fill, Period
from ..core.constraints import Caps
from ..core.prices import DateLike
from ..feeds.cash_flows import CashFlowSource
from ..feeds.groups import GroupsSource
from ..feeds.scores import ScoresSource
from ..feeds.sources import FileKeywords, MembersSource, RateSource
from ..strategies import PortfolioStrategy
from ..strategies.policy import FeaturesSource, PolicySource
from ..strategies.replay import WeightsSource
from ..strategies.risk_weights import RiskWeighting
from ..strategies.solvers.hierarchical import Linkage
from .benchmark import BenchmarkSource
from .signatures import StrategyEntry
'''
RUNNER = '''class Runner[**Parameters, Output](Protocol):
    """A function that also takes a user's own parameters, if it is given a strategy class."""

    @overload
    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Output: ...

    @overload
    def __call__(
        self,
        strategy: type[PortfolioStrategy] | list[StrategyEntry] | Mapping[str, StrategyEntry]
        | Sequence[type[PortfolioStrategy]],
        /,
        *args: object,
        {options},
        **parameters: object,
    ) -> Output: ...
'''
SOURCE_TYPES = {"Rate": "RateSource", "Membership": "MembersSource", "Groups": "GroupsSource"}
"""What a user may give for an option whose value is loaded."""


def get_field_types(cls: type) -> dict[str, list[str]]:
    """Return the alternatives in the annotation of each field of the dataclass `cls`."""
    annotations = {}
    for base in reversed(cls.__mro__):
        annotations |= get_annotations(base, format=Format.STRING)
    return {name: text.split(" | ") for name, text in annotations.items()}


def format_fields(types: dict[str, list[str]]) -> list[str]:
    fields = []
    for name, alternatives in types.items():
        unique = sorted(dict.fromkeys(alternatives), key=lambda text: text == "None")
        fields.append(f"{name}: {' | '.join(SOURCE_TYPES.get(text, text) for text in unique)}")
    return fields


def format_class(header: str, docstring: str, types: dict[str, list[str]]) -> str:
    return "\n    ".join([f"class {header}:", f'"""{docstring}"""', "", *format_fields(types)])


def render_module() -> str:
    parameter_types = defaultdict(list)
    for strategy in registered().values():
        assert strategy.rule_class is not None
        for name, alternatives in get_field_types(strategy.rule_class.Parameters).items():
            if name not in get_options() and not iskeyword(name.removesuffix("_")):
                parameter_types[name] += alternatives
    blend_types = {"strategies": parameter_types.pop("strategies")}
    option_types = get_field_types(RunConfig)
    cost_types = option_types.pop("cost_bps")
    classes = [
        format_class(
            "_Options(FileKeywords, total=False)",
            "The options of `RunConfig` apart from `cost_bps`, and those for reading prices.",
            option_types,
        ),
        format_class(
            "_Parameters(TypedDict, total=False)",
            "The built-in strategies' parameters, except the name that `compare` uses.",
            dict(sorted(parameter_types.items())),
        ),
        format_class(
            "RunOptions(_Options, total=False)", "Every option.", {"cost_bps": cost_types}
        ),
        format_class(
            "ComparisonKeywords(_Options, _Parameters, total=False)",
            "The keywords of `compare`.",
            {"cost_bps": ["Sequence[float]", *cost_types]},
        ),
        format_class(
            "RunKeywords(RunOptions, _Parameters, total=False)",
            "Every built-in keyword.",
            blend_types,
        ),
    ]
    options = (f"{field} = ..." for field in format_fields(get_field_types(RunConfig)))
    classes.append(RUNNER.format(options=", ".join(options)))
    command = [sys.executable, "-m", "ruff", "format", "--line-length=100", "-"]
    return subprocess.check_output(command, input="\n\n".join([HEADER, *classes]), text=True)


if __name__ == "__main__":
    print(render_module(), end="")
