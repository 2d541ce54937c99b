import numpy as np
import polars as pl

from sensorleak_dagster.dataset.numeric import as_array


def test_an_array_column_is_viewed_and_not_copied():
    windows = np.arange(60, dtype=np.float32).reshape(5, 4, 3)
    viewed = as_array(pl.Series(windows)[1:3])
    assert np.shares_memory(viewed, windows)
    np.testing.assert_array_equal(viewed, windows[1:3], strict=True)


def test_nulls_infinities_and_the_end_of_short_lists_are_nan():
    lists = pl.Series([[1.0, None], None, [], [3.0], [np.inf, 4.0]])
    np.testing.assert_array_equal(as_array(lists), [[1, np.nan], [np.nan] * 2, [np.nan] * 2, [3, np.nan], [np.nan, 4]])
