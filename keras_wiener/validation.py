"""Argument validation, with error messages in the format that Keras uses."""

import math
import numbers
from collections.abc import Collection, Sequence


def make_argument_error(name: str, expected: str, received: object) -> ValueError:
    """Return the `ValueError` for an invalid value of argument `name`."""
    return ValueError(
        f"Invalid value for argument `{name}`. Expected {expected}. Received: {received}"
    )


def validate_choice(name: str, value: object, allowed: Collection[object]) -> None:
    """Require `value` to be one of `allowed`."""
    if isinstance(value, bool | float) or value not in tuple(allowed):
        raise make_argument_error(name, f"one of {list(allowed)}", f"{name}={value!r}")


def validate_float(
    name: str, value: object, *, positive: bool = False, maximum: float = math.inf
) -> float:
    """Return `value` as a finite float from 0 to `maximum`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        result = float(value)
        if math.isfinite(result) and 0 <= result <= maximum and (result > 0 or not positive):
            return result
    expected = f"a finite number {'>' if positive else '>='} 0"
    if maximum < math.inf:
        expected += f" and <= {maximum}"
    raise make_argument_error(name, expected, f"{name}={value!r}")


def validate_int(name: str, value: object, *, minimum: int = 1) -> int:
    """Return `value` as an integer of at least `minimum`."""
    if (
        isinstance(value, numbers.Integral)
        and not isinstance(value, bool)
        and int(value) >= minimum
    ):
        return int(value)
    raise make_argument_error(name, f"an integer >= {minimum}", f"{name}={value!r}")


def validate_sizes(name: str, value: object, *, minimum: int) -> tuple[int, ...]:
    """Return an integer, or a sequence of one integer per axis, as a tuple."""
    items = list(value) if isinstance(value, Sequence) else [value]
    integers = [
        int(item)
        for item in items
        if isinstance(item, numbers.Integral) and not isinstance(item, bool)
    ]
    if not items or len(integers) != len(items) or min(integers) < minimum:
        raise make_argument_error(
            name, f"an integer >= {minimum}, or one per axis", f"{name}={value!r}"
        )
    return tuple(integers)


def broadcast_to_axes(name: str, values: Sequence[int], rank: int) -> tuple[int, ...]:
    """Repeat a single value for each of `rank` axes."""
    if len(values) not in (1, rank):
        raise make_argument_error(
            name, f"one value, or {rank} (one per spatial axis)", f"{name}={values}"
        )
    return tuple(values) * (rank // len(values))
