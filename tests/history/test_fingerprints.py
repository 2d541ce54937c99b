import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import blake2b

import polars as pl
import pytest

from sensorleak_dagster.history.fingerprints import fingerprint

STEP, NULL = 0x9E3779B97F4A7C15, 0x7FF8000000000000


def mix(word):
    word = (word + STEP) % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


def number(value):
    return mix(int.from_bytes(struct.pack("<d", value), "little"))


def text(value):
    return mix(int.from_bytes(blake2b(value.encode(), digest_size=8).digest(), "little"))


def join(first, second):
    return mix(first * STEP + second)


def of(*values, dtype=None):
    return fingerprint(pl.Series(values, dtype=dtype), rounded=True).tolist()


def test_the_mixer_is_splitmix64():
    assert mix(0) == 0xE220A8397B1DCDAF


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, mix(NULL)),
        (float("nan"), mix(NULL)),
        (True, number(1)),
        (-7, number(-7)),
        (-0.0, number(0)),
        (0.1, number(0.10000000149011612)),
        (2**53 + 1, text("9007199254740993")),
        ("7", number(7)),
        ("007", text("007")),
        ("", text("")),
        ("Zürich", text("Zürich")),
        (b"raw", text("raw")),
        (Decimal("7.00"), number(7)),
        (Decimal("0.10"), number(0.10000000149011612)),
        (date(1969, 12, 31), mix(-86_400 * 10**9)),
        (datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), mix(10**9)),
        (timedelta(seconds=2), mix(2 * 10**9)),
        (time(0, 0, 3), mix(3 * 10**9)),
        ([4, 5], mix(join(0, number(4)) + join(1, number(5)))),
        ({"b": 1, "a": "x"}, mix(join(text("x"), number(1)))),
    ],
    ids=repr,
)
def test_fingerprints_follow_the_documented_arithmetic(value, expected):
    assert of(value, None, value) == [expected, mix(NULL), expected]


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(9, 2), pl.String])
def test_the_type_of_a_number_does_not_matter(dtype):
    assert fingerprint(pl.Series([0, 7, None]).cast(dtype), rounded=True).tolist() == of(0, 7, None)


def test_a_fraction_in_an_id_keeps_its_digits_and_survives_float32():
    wide = pl.Series([5.6431, 1_700_000_000.001, None])
    assert fingerprint(wide).tolist() == [number(5.6431), number(1_700_000_000.001), mix(NULL)]
    narrow = wide[:1].cast(pl.Float32)
    assert [*fingerprint(narrow), *fingerprint(narrow.cast(pl.Float64))] == [number(5.6431)] * 2


def test_a_value_does_not_depend_on_its_neighbours():
    assert of(7, 2**60) == of(7) + of(2**60)
    assert of([1.5], [], None, [2.5, None]) == of([1.5]) + of([], dtype=pl.List(pl.Float64)) + of(None) + of(
        [2.5, None]
    )
    assert of([1, 2], [3, 4], dtype=pl.Array(pl.Int8, 2)) == of([1.0, 2.0], [3.0, 4.0])


@pytest.mark.parametrize(
    "pair", [(1_700_000_000.0, 1_700_000_001.0), (2**63 - 1, 2**63 - 2), (1.5, 1.500001), ([1, 2], [2, 1])], ids=repr
)
def test_small_changes_show(pair):
    assert len(set(of(*pair))) == 2
