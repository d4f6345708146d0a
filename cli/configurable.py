"""The base class that gives a command the option `--config`."""

import os
from typing import Any

import click

from ..errors import SettingError
lazy from .config_file import Values, is_keyed, read_config, remove_overridden

CONFIG_HELP = "Read options from this file. The command line, and a later file, override it."
OUTPUT_OPTIONS = ("out", "report")


class ConfigurableCommand(click.Command):
    """A command that also takes each of its options and arguments from TOML files."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.params.append(
            click.Option(
                ["--config"],
                metavar="FILE.toml",
                multiple=True,
                expose_value=False,
                help=CONFIG_HELP,
            )
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not any(str(argument).partition("=")[0] == "--config" for argument in args):
            return super().parse_args(ctx, args)
        parsed, _, parsed_parameters = self.make_parser(ctx).parse_args(list(args))
        overrides = {
            str(option.name): parsed[str(option.name)]
            for option in parsed_parameters
            if isinstance(option, click.Option)
        }
        paths = overrides.pop("config", ())
        keyed_names = [str(option.name) for option in self.params if is_keyed(option)]
        values: Values = {}
        for path in paths:
            file_values = read_config(path, self.params, str(self.name))
            values = remove_overridden(values, file_values, keyed_names)
            for name in file_values.keys() & values.keys():
                file_values[name] = values[name] + file_values[name]
            values |= file_values
        ctx.default_map = values = remove_overridden(values, overrides, keyed_names)
        remaining_args = super().parse_args(ctx, args)
        for name in overrides.keys() & values.keys():  # click keeps only the command line's keys
            ctx.params[name] = (*values[name], *ctx.params[name])
        for output in filter(None, map(ctx.params.get, OUTPUT_OPTIONS)):
            if os.path.realpath(output) in map(os.path.realpath, paths):
                raise SettingError(f"Cannot write {output}: it is the file of --config.")
        return remaining_args
