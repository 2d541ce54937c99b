"""What happens to a table between the leak and the audit."""

import numpy as np
import pandas as pd


def stored(rng: np.random.Generator, table: pd.DataFrame, most_dropped: float = 0.02) -> pd.DataFrame:
    """Perhaps shuffled, and then as it is, rounded, cast to float32, or with up to `most_dropped` of its rows lost."""
    floats = table.select_dtypes("float64").columns
    shuffled, fate = rng.random() < 0.5, rng.integers(4)
    if fate == 1:
        table = table.round(dict.fromkeys(floats, rng.integers(4, 7)))
    elif fate == 2:
        table = table.astype(dict.fromkeys(floats, np.float32))
    elif fate == 3:
        table = table[rng.random(len(table)) >= rng.uniform(0, most_dropped)]
    return (table.iloc[rng.permutation(len(table))] if shuffled else table).reset_index(drop=True)
