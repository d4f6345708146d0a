"""The commands. Each module imports pandas and numba only once its command runs."""

from importlib import import_module
from typing import Any

import click

COMMANDS = {
    "run": "run:run",
    "list": "listing:list_strategies",
    "inspect": "inspect:inspect",
    "compare": "compare:compare",
    "sweep": "sweep:sweep",
    "walk-forward": "walk_forward:walk_forward",
    "reproduce": "reproduce:reproduce",
    "orders": "orders:orders",
    "paper": "paper:paper",
}
COMMAND_SECTIONS = {
    "Commands to try a strategy": ("run", "list", "inspect"),
    "Commands to judge it": ("compare", "sweep", "walk-forward", "reproduce"),
    "Commands to trade it": ("orders", "paper"),
}
EXTRA_ARGUMENT_HINT = (
    "An option takes one value: write a list as A,B,C without spaces, and for several files name "
    "their directory or repeat --data."
)


class Program(click.Group):
    """The command group, which defaults to `run` when no command is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            ctx.fail(
                f"No such command {cmd_name!r}. Use --strategy NAME, or: {', '.join(COMMANDS)}."
            )
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f".{module}", __package__), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"):
            args = ["run", *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Invoke the command, adding a hint to errors for a missing option or an extra argument."""
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            option = error.param if isinstance(error, click.MissingParameter) else None
            if isinstance(option, click.Option):
                hint = f"Add it:\n  {option.opts[0]} {option.metavar}  {option.help}"
            elif "unexpected extra argument" in error.message:
                hint = EXTRA_ARGUMENT_HINT
            else:
                raise
            raise click.UsageError(
                f"{error.format_message().rstrip('.')}. {hint}", error.ctx
            ) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in COMMAND_SECTIONS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name, command.get_short_help_str(80))
                        for name, command in commands.items()
                        if command
                    ]
                )
        run = self.get_command(ctx, "run")
        assert run is not None
        run.format_options(ctx, formatter)


@click.group(
    cls=Program,
    subcommand_metavar="| COMMAND [OPTIONS]",
    options_metavar="--strategy NAME [OPTIONS]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="btfolio")
def program() -> None:
    """Backtest a portfolio-allocation algorithm through Backtrader. Try --strategy cwmr."""
