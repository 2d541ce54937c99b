"""What the tests of the four checks on columns share."""

import duckdb
import numpy as np
import pandas as pd
from sklearn import datasets

from sensorleak_dagster.render.picture import draw
from tests.support import fifth, finding

CONTROLS = ["iris", "wine", "breast_cancer", "digits"]
STORAGE = {
    "as it is": lambda table: table,
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "float32": lambda table: table.astype(dict.fromkeys(table.select_dtypes("float"), np.float32)),
    "rounded": lambda table: table.round(dict.fromkeys(table.select_dtypes("float"), 4)),
}


def control(name):
    return fifth(getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(frac=1, random_state=0))


def skewed(rows, columns, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).gamma(3, 5, (rows, columns))).add_prefix("x")


def with_awkward_columns(table):
    rng, rows = np.random.default_rng(1), len(table)
    return table.assign(
        empty=np.nan,
        constant=1.5,
        switch=rng.random(rows) < 0.5,
        note=rng.choice(["wet", "dry", "", None], rows),
        gappy=np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
        spiky=np.where(np.arange(rows) == 7, 715_897, rng.normal(size=rows)),
        infinite=np.where(np.arange(rows) % 9 == 0, np.inf, rng.normal(size=rows)),
        window=[[1.0, 2.0]] * rows,
    )


def mechanisms(found):
    """Each guilty column with its mechanism. Its chart must be fit to draw, too."""
    assert found.status == "leak", found.summary
    if chart := found.chart():
        assert draw(chart)
    blamed = dict(found.details()[["column", "mechanism"]].drop_duplicates().to_numpy())
    assert sorted(blamed) == sorted(found.columns)
    return blamed


def assert_same_on_duckdb(check, table, **policy):
    found = finding(check, table, **policy)
    assert found.status == "leak"
    assert finding(check, duckdb.from_df(table), **policy).to_dict() == found.to_dict()
