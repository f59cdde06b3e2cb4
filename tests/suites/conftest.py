import pytest

from cmc_eval.cli.main import main
from tests.tiny import save_tiny_vit, tinted_data, tinted_split, write_class_folders


def other_tints():
    return {"train": tinted_split(24, 5, 4), "test": tinted_split(12, 6, 4)}


@pytest.fixture
def lab(tmp_path, monkeypatch, undrawn_charts):
    """The working directory, with an encoder and a dataset in it."""
    folder = tmp_path / "lab"
    save_tiny_vit(folder / "vit")
    write_class_folders(folder / "tints", tinted_data(train=30, test=15, tint=10))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def command(capsys):
    """Runs a command line, and gives its exit code and all that it printed."""

    def run(line, *more):
        capsys.readouterr()
        code = main([*line.split(), *map(str, more)])
        return code, "".join(capsys.readouterr())

    return run
