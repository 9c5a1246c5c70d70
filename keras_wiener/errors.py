"""Errors that more than one feature raises."""


class DivergenceError(ValueError):
    """An iteration diverged. The message names the parameter to change."""
