"""Says what to install when an optional part is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import UsageError


class MissingExtraError(UsageError, ImportError):
    pass


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Goes around the import of what the extra of that name installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which is optional: pip install 'a2a-aio[{name}]'"
        ) from error
