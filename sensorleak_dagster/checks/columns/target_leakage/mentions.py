"""Text that spells out its row's label: a file path, a note, a status."""

from collections.abc import Iterator

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.checks.columns.target_leakage.labelled import Labelled, as_text
from sensorleak_dagster.checks.culprits import Culprit
from sensorleak_dagster.stats.arrays import Array
from sensorleak_dagster.wording import count, quote

# Mentions may be wrong this often, as a share of how often they would be with shuffled labels.
WRONG_MENTIONS = 0.05
_LONGEST_TEXT = 500


def mentions(rows: Labelled) -> Iterator[Culprit]:
    for at in np.flatnonzero(~rows.is_number).tolist():
        column = rows.rows[rows.sources[at]]
        if column.dtype.is_temporal() or column.dtype == pl.Binary:
            continue
        texts = as_text(column).str.head(_LONGEST_TEXT)
        right, chances = _numbers(texts, rows.numbers) if rows.numbers is not None else _names(rows, texts)
        wrong = np.count_nonzero(~right)
        # A note of the previous state names a persistent label nearly always, too.
        if not right.any() or wrong > WRONG_MENTIONS * (1 - chances).sum() * (rows.lag_error(at) == 1):
            continue
        if rows.convinces(-np.log(chances[right]).sum() - wrong * np.log(len(right))):
            what = "the class name" if rows.numbers is None else "the value"
            share = f"{right.sum():,} of the {count(len(right), 'row')} that name one"
            description = f"{{has}} text that spells out {what} in {quote(rows.target.column)} ({share})"
            where = nw.col(column.name) != "" if column.dtype == pl.String else None
            yield Culprit(column.name, "text", description, where=where)


def _words(texts: pl.Series) -> pl.Series:
    """Lower-case words and numbers, each with a space of its own on both sides."""
    parted = texts.str.replace_all(r"(\p{Ll})(\p{Lu})", "$1 $2").str.to_lowercase()
    return " " + parted.str.extract_all(r"\p{L}+|\d+").list.join("  ") + " "


def _names(rows: Labelled, texts: pl.Series) -> tuple[Array, Array]:
    """For the rows that name one class: whether it is their own, and the chance of that."""
    names = _words(pl.Series([str(label) for label in rows.labels], dtype=pl.String))
    code_of = {name: code for code, name in enumerate(names) if name.strip()}
    # The longest first, so that "no fault" is not read as "fault".
    found = _words(texts).str.extract_many(sorted(code_of, key=len, reverse=True), leftmost=True).list.unique()
    naming = (found.list.len() == 1).fill_null(False)
    codes = np.array([code_of[name] for name in found.filter(naming).list.first()], dtype=int)
    shares = np.bincount(rows.y.astype(int), minlength=len(rows.labels)) / len(rows.y) if code_of else np.ones(1)
    return codes == rows.y[naming.to_numpy()], shares[codes]


def _numbers(texts: pl.Series, labels: Array) -> tuple[Array, Array]:
    """The same for the first and the last number of each text, whichever agrees more often."""
    tokens = texts.str.extract_all(r"\d+(\.\d+)?")
    ordered, results = np.sort(np.abs(labels)), []
    for token in (tokens.list.first(), tokens.list.last()):
        said = token.cast(pl.Float64, strict=False).to_numpy()
        slack = 0.501 * 10.0 ** -token.str.extract(r"\.(\d+)").str.len_chars().cast(pl.Float64).fill_null(9).to_numpy()
        naming = ~np.isnan(said)
        right = np.abs(said - np.abs(labels)) <= slack
        near = np.searchsorted(ordered, said + slack, "right") - np.searchsorted(ordered, said - slack)
        results.append((right[naming], near[naming] / len(labels)))
    return max(results, key=lambda result: result[0].sum())
