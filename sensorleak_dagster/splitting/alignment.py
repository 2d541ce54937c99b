"""Whether two tables hold the same rows in the same order, judged by their values.

An index cannot show that: after `reset_index`, the same labels name other rows.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

Alignment = Literal["same", "different", "unknown"]
# A column this near to unique identifies its rows.
_NEARLY_ALL = 0.9


def alignment(pairs: Sequence[tuple[pl.Series, pl.Series]], positions: np.ndarray) -> Alignment:
    """In each pair, the first column should hold the values of the second at `positions`, or a transform of them."""
    verdicts = set()
    for given, whole in pairs:
        verdict = _compare(given, whole, positions)
        if verdict == "same" and identifies_rows(given) and given.equals(whole[positions]):
            return "same"
        verdicts.add(verdict)
    return "different" if "different" in verdicts else "same" if "same" in verdicts else "unknown"


def identifies_rows(column: pl.Series) -> bool:
    return column.n_unique() > _NEARLY_ALL * len(column)


def _compare(given: pl.Series, whole: pl.Series, positions: np.ndarray) -> Alignment:
    is_numeric = given.dtype.is_numeric() and whole.dtype.is_numeric()
    if is_numeric:
        given, whole = (column.cast(pl.Float64).fill_nan(None) for column in (given, whole))
    elif any(
        column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration) for column in (given, whole)
    ):
        return "unknown"
    else:
        given, whole = (column.cast(pl.String) for column in (given, whole))
    expected = whole[positions]
    # Nulls may have been filled.
    if (given == expected).all():
        return "same" if expected.drop_nulls().n_unique() > 1 else "unknown"
    if _is_drawn_from(given, whole):
        return "different"
    if is_numeric and _is_rescaled(given, expected):
        return "same"
    if is_numeric and identifies_rows(given) and _is_rescaled(given.sort(), expected.sort()):
        return "different"
    return "unknown"


def _is_drawn_from(given: pl.Series, whole: pl.Series) -> bool:
    """Whether no value is more frequent in `given` than in `whole`."""
    ours, theirs = (column.drop_nulls().alias("value").value_counts() for column in (given, whole))
    both = ours.join(theirs, on="value", how="left")
    return (both["count"] <= both["count_right"].fill_null(0)).all()


def _is_rescaled(given: pl.Series, expected: pl.Series) -> bool:
    both = pl.DataFrame({"given": given, "expected": expected}).drop_nulls().to_numpy()
    if len(both) < 3:
        return False
    with np.errstate(all="ignore"):
        scores = (both - both.mean(axis=0)) / both.std(axis=0)
    # Wide enough for the rounding of float32.
    return np.allclose(scores[:, 0], scores[:, 1], atol=1e-4)
