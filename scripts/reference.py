"""Print docs/reference.md, from the docstrings of the public API."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import batched
from typing import Any

from btfolio.core.config import RunConfig, get_options
from btfolio.core.parameters import get_signature
from btfolio.strategies import PortfolioStrategy

PACKAGES = ("research", "feeds", "strategies", "brokers", "analyzers", "paper", "environments")
CLASSES_WITH_MEMBERS = ("Result", "Prices", "Context")
INTERNAL_NAMES = ("command", "run", "decisions", "account_history", "broker_fills", "sensitivity")
SECTION_HEADER = re.compile(r"(?m)^(Args|Returns|Raises):\n")
ENTRY = re.compile(r"(?m)^    \S.*(?:\n     .*)*")
INTRODUCTION = """# Reference

The public API. `python scripts/reference.py` prints this page from the docstrings. Mistakes raise a
subclass of `btfolio.errors.BtfolioError`, which is a `ValueError`."""


def list_public_api(package: str) -> Iterator[tuple[str, Any]]:
    module = import_module(f"btfolio.{package}")
    for name in sorted(vars(module), key=str.lower):
        if not name.startswith("_") and callable(value := getattr(module, name)):
            yield name, value


def format_parameters(value: Any) -> dict[str, str]:
    """Return the call syntax of each parameter of `value`, by name.

    A strategy omits the options of `RunConfig`.
    """
    if not inspect.isclass(value):
        declared = get_signature(value).parameters.values()
        formatted = {
            parameter.name: str(parameter.replace(annotation=parameter.empty))
            for parameter in declared
        }
        if keywords := [
            parameter.name for parameter in declared if parameter.kind is parameter.KEYWORD_ONLY
        ]:
            formatted[keywords[0]] = f"*, {formatted[keywords[0]]}"
        return formatted
    if not hasattr(value, "params"):
        return {}
    inherited = next(
        base for base in value.__mro__ if not is_btfolio_class(base) and hasattr(base, "params")
    )
    if issubclass(value, PortfolioStrategy):
        inherited = PortfolioStrategy
    excluded_keys = {*inherited.params._getkeys(), *INTERNAL_NAMES}
    specific_params = (
        (key, default) for key, default in value.params._getitems() if key not in excluded_keys
    )
    return {key: f"{key}={default!r}" for key, default in specific_params}


def is_btfolio_class(cls: type) -> bool:
    return cls.__module__.startswith("btfolio.")


def get_description(value: Any) -> str:
    """Return the docstring of `value`, plus its bases' entries for undocumented parameters."""
    text = inspect.cleandoc(value.__doc__ or "")
    ancestors = (
        *getattr(value, "__mro__", ())[1:],
        *getattr(getattr(value, "rule_class", None), "__mro__", ()),
    )
    bases = [base for base in ancestors if is_btfolio_class(base)]
    for base in bases:
        entries = inspect.cleandoc(vars(base).get("__doc__") or "").partition("Args:\n")[2]
        for entry in ENTRY.findall(entries):
            name = entry.split(":")[0].split(",")[0].strip()
            if name in format_parameters(value) and not is_explained(name, text):
                text += ("\n" if "Args:" in text else "\n\nArgs:\n") + entry
    return text


def is_explained(parameter: str, text: str) -> bool:
    return bool(re.search(rf"`{parameter}\b|(?m:^    [\w, ]*\b{parameter}\b[\w, ]*:)", text))


def format_markdown(text: str) -> str:
    """Format the docstring `text` as its prose, then its Args, Returns and Raises sections."""
    prose, *sections = SECTION_HEADER.split(text)
    parts = [prose.strip()]
    for title, body in batched(sections, 2, strict=True):
        if title == "Args":
            parts.append(format_entries(body))
        elif title == "Raises":
            parts += ["Raises:", format_entries(body)]
        else:
            paragraph = f"{title}: {' '.join(body.split())}"
            parts.append(textwrap.fill(paragraph, 100, break_on_hyphens=False))
    return "\n\n".join(filter(None, parts))


def format_entries(entries: str) -> str:
    """Format the `name: explanation` lines of a docstring section as a Markdown list."""
    items = []
    for entry in ENTRY.findall(entries):
        entry, *keywords = re.split(r"\n {8}(?=`[\w`, ]+`: )", entry)
        names, _, explanation = " ".join(entry.split()).partition(": ")
        items.append(format_item(", ".join(f"`{name}`" for name in names.split(", ")), explanation))
        items += [
            format_item(*" ".join(keyword.split()).split(": ", 1), "  ") for keyword in keywords
        ]
    return "\n".join(items)


def format_item(label: str, explanation: str, indent: str = "") -> str:
    return textwrap.fill(
        f"{indent}- {label}: {explanation}",
        100,
        subsequent_indent=f"{indent}  ",
        break_on_hyphens=False,
    )


def format_members(cls: type) -> str:
    documented = (
        format_item(
            f"`{name}{'()' * inspect.isfunction(member)}`",
            " ".join(SECTION_HEADER.split(member.__doc__)[0].split()),
        )
        for base in filter(is_btfolio_class, cls.__mro__)
        for name, member in [*vars(base).items()]
        if not name.startswith("_")
        and name not in INTERNAL_NAMES
        and name not in inspect.get_annotations(cls)
        if member.__doc__ and not inspect.ismemberdescriptor(member)
    )
    return "\n".join(documented)


def format_run_options() -> str:
    defaults = RunConfig.get_defaults()
    return "\n".join(
        format_item(f"`{name}={defaults[name]!r}`", option.description)
        for name, option in get_options().items()
    )


def render_page() -> str:
    parts = [INTRODUCTION]
    for package in PACKAGES:
        parts.append(f"## `btfolio.{package}`")
        for name, value in list_public_api(package):
            parts.append(f"### {name}")
            if formatted_params := format_parameters(value):
                call = textwrap.fill(
                    f"{name}({', '.join(formatted_params.values())})", 96, subsequent_indent="    "
                )
                parts.append(f"```py\n{call}\n```")
            parts.append(format_markdown(get_description(value)))
            if value is RunConfig:
                parts.append(format_run_options())
            if name in CLASSES_WITH_MEMBERS:
                parts.append(format_members(value))
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(render_page())
