"""The error that the command prints as one line."""

import contextlib
from collections.abc import Iterator


class UserError(Exception):
    """An invalid file, option or directory, reported without a traceback."""


@contextlib.contextmanager
def wrap_read_errors(name: object) -> Iterator[None]:
    """Convert any exception to a `UserError` that includes `name`; decoders share no base class."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"cannot read {name}: {cause}") from error


@contextlib.contextmanager
def wrap_value_errors() -> Iterator[None]:
    """Convert the library's `ValueError`s, whose messages name the cause, to `UserError`s."""
    try:
        yield
    except ValueError as error:
        raise UserError(str(error)) from error
