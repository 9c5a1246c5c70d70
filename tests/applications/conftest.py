import pytest

from keras_wiener_applications import cli


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs `keras-wiener` and returns its standard output."""

    def run_command(*arguments):
        capsys.readouterr()
        cli.main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def get_cli_error(run_cli, capsys):
    """Return a function that expects `keras-wiener` to fail and returns its last error line."""

    def get_error(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            run_cli(*arguments)
        assert exit_info.value.code
        return capsys.readouterr().err.splitlines()[-1]

    return get_error
