"""Values as 64-bit fingerprints. This arithmetic is part of the store's format, which FORMAT.md describes."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import polars as pl

Hashes: TypeAlias = npt.NDArray[np.uint64]

_NULL = np.uint64(0x7FF8_0000_0000_0000)
_STEP = np.uint64(0x9E37_79B9_7F4A_7C15)
_LARGEST_EXACT = 2**53
_NANOSECONDS = {"ms": 1_000_000, "us": 1_000, "ns": 1}


def fingerprint(column: pl.Series, *, rounded: bool = False) -> Hashes:
    """One hash per value, whatever type holds it. `rounded` is for features, in which noise must not count."""
    words = _words(column, rounded)
    return mix(np.where(column.is_null().to_numpy(), _NULL, words) if column.has_nulls() else words)


def combine(parts: Iterable[Hashes]) -> Hashes:
    """One hash per row, from one or more columns of hashes."""
    total, *others = parts
    for part in others:
        total = mix(total * _STEP + part)
    return total


def mix(words: Hashes) -> Hashes:
    """The output function of SplitMix64: a bijection in which each bit affects all others."""
    mixed = words + _STEP
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58_476D_1CE4_E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D0_49BB_1331_11EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _words(column: pl.Series, rounded: bool) -> Hashes:
    """The word given for a null is arbitrary."""
    dtype = column.dtype
    if isinstance(dtype, pl.Struct):
        fields = sorted(column.struct.fields)
        return combine(fingerprint(column.struct.field(name), rounded=rounded) for name in fields)
    if isinstance(dtype, pl.List | pl.Array):
        return _sequences(column.cast(pl.List(dtype.inner)), rounded)
    if dtype.is_temporal():
        return _nanoseconds(column)
    if dtype.is_float():
        return _fractions(column, rounded)
    if dtype in (pl.Boolean, pl.Null) or (
        dtype.is_integer() and column.cast(pl.Float64).abs().lt(_LARGEST_EXACT).all()
    ):
        return _bits(column.cast(pl.Float64).to_numpy())
    if dtype.is_decimal():
        text = column.cast(pl.String).str.replace(r"\.0+$", "")
        return np.where(text.str.contains(r"\.").fill_null(False).to_numpy(), _fractions(text, rounded), _texts(text))
    return _digests(column) if dtype == pl.Binary else _texts(column.cast(pl.String))


def _fractions(column: pl.Series, rounded: bool) -> Hashes:
    """A float64 and its float32 get one word. Whole numbers are counts, codes and times, so they keep every digit."""
    wide = column.cast(pl.Float64)
    numbers, narrow = wide.to_numpy(), wide.cast(pl.Float32)
    if not rounded:
        # Rounding could merge two ids, so a float32 is read as its shortest decimal instead.
        narrow = narrow.set(narrow != wide, None).cast(pl.String).cast(pl.Float64).fill_null(wide)
    return _bits(np.where(numbers == np.rint(numbers), numbers, narrow.to_numpy()))


def _bits(numbers: npt.NDArray[np.float64]) -> Hashes:
    # Adding zero turns -0.0 into 0.0.
    words = (numbers + 0.0).view(np.uint64)
    words[np.isnan(numbers)] = _NULL
    return words


def _texts(column: pl.Series) -> Hashes:
    """Text such as "7" gets the word of the number 7, since every check takes the two for one id."""
    whole = column.cast(pl.Int64, strict=False)
    is_number = (whole.cast(pl.String) == column) & whole.is_between(-_LARGEST_EXACT, _LARGEST_EXACT, closed="none")
    is_number = is_number.fill_null(False)
    digests = _digests(column.set(is_number, None).cast(pl.Binary))
    return np.where(is_number.to_numpy(), _bits(whole.cast(pl.Float64).to_numpy()), digests)


def _digests(column: pl.Series) -> Hashes:
    encoded = column.fill_null(b"").to_arrow().dictionary_encode()
    digests = b"".join([blake2b(value, digest_size=8).digest() for value in encoded.dictionary.to_pylist()])
    return np.frombuffer(digests, "<u8")[encoded.indices.to_numpy()]


def _nanoseconds(column: pl.Series) -> Hashes:
    column = column.cast(pl.Datetime("ms")) if column.dtype == pl.Date else column
    ticks = column.to_physical().fill_null(0).to_numpy().view(np.uint64)
    return ticks * np.uint64(_NANOSECONDS[getattr(column.dtype, "time_unit", "ns")])


def _sequences(column: pl.Series, rounded: bool) -> Hashes:
    lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
    ends = np.cumsum(lengths)
    items = fingerprint(column.filter(lengths > 0).explode(), rounded=rounded)
    positions = np.arange(len(items)) - np.repeat(ends - lengths, lengths)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(combine([positions.view(np.uint64), items]))])
    return sums[ends] - sums[ends - lengths]
