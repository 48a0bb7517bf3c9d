"""The errors that users can mend, each with a one-line message."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TypeVar

Result = TypeVar("Result")


class InputError(ValueError):
    """A file, declaration, model or option that cannot be used. The message names the cause."""


class NoPoints(InputError):
    """A table has no coordinates. It may still hold channels."""


class ImpossibleEvidence(InputError):
    """The observations have probability zero under the model."""


class Intractable(InputError):
    """Exact inference would need too much memory, or plates that cannot be summed out."""


class Untraceable(InputError):
    """A Pyro model depends on its discrete sites in a way that factor tables would get wrong."""


def attempt(work: Callable[..., Result], *arguments: object) -> Result | InputError:
    """Return the error that a user could mend, so that one bad file stops no other."""
    try:
        return work(*arguments)
    except (InputError, OSError) as error:
        return InputError(str(error))
    except MemoryError:
        return InputError(f"there is not enough memory for {arguments[0] if arguments else 'this'}; split it")


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the choice that `word` probably means, or else all of them."""
    choices = list(choices)
    close = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
