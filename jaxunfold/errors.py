"""The errors that commands report without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A mistake in a file, array or setting. The message names the place and the remedy."""


class DivergenceError(ArithmeticError):
    """A network produced a value that is not finite."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, such as a file name, in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
