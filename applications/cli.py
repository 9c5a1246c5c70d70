"""The `keras-wiener` command. A command module imports heavy libraries only when it runs."""

import argparse
from collections.abc import Sequence

from keras_wiener_applications import (
    apply,
    classify,
    compare,
    compress,
    export,
    generate,
    impute,
    reconstruct,
)
from keras_wiener_applications.command_line import PROGRAM_NAME, configure_parser, execute_command

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (compress, impute, generate, classify, reconstruct, apply, compare, export)
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM_NAME, description="Compare signals by the Wiener filter between them."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        configure_parser(subparsers.add_parser(name, help=module.__doc__), module)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    execute_command(parser, parser.parse_args(argv))
