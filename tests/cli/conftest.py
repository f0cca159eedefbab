import shlex

import pytest

from lbsn_pyg.cli import main


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    """A function that runs a command in `tmp_path`, checks its status and returns its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(command_line, status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run
