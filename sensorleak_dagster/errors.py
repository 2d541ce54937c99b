"""The one error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches

from sensorleak_dagster.wording import listing, quote


class LeakageInputError(ValueError):
    """The data or the policy cannot be audited. The message names the cause and the fix.

    `field` is the policy field or argument to correct or to set, where there is one.
    """

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


def suggest(given: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the known ones."""
    by_spelling = {name.casefold(): name for name in known}
    nearest = get_close_matches(str(given).casefold(), by_spelling, n=1)
    if nearest:
        return f"Did you mean {quote(by_spelling[nearest[0]])}?"
    return f"Choose from {listing(by_spelling.values(), most=12)}."
