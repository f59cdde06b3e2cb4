import pkgutil

import pytest

from cmc_eval.cli import commands
from cmc_eval.cli.main import main

COMMANDS = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]


def help_of(capsys, *command):
    with pytest.raises(SystemExit) as stopped:
        main([*command, "--help"])
    assert stopped.value.code == 0
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_shows_its_help(command, capsys):
    assert help_of(capsys, command).startswith(f"usage: cmc-eval {command} ")
    assert command in help_of(capsys)


def test_a_percent_sign_is_shown_as_written(capsys):
    assert "rounds by 0.05% " in help_of(capsys, "probe")
