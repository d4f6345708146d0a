"""Helpers that run the command line in this process."""

import json
import shlex

from click.testing import CliRunner

from btfolio.cli.commands import program


def invoke_command(command):
    return CliRunner().invoke(program, shlex.split(command), catch_exceptions=False)


def run_json_command(command):
    result = invoke_command(f"{command} --json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
