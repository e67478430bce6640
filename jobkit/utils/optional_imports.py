"""A clear error for an optional package that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from jobkit.errors import ConfigurationError


@contextmanager
def require_packages(packages: str, required_by: str) -> Iterator[None]:
    """Wraps the import of `packages`, given by their distribution names."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigurationError(
            f"{required_by} needs the {error.name} module. Run `pip install {packages}`."
        ) from error
