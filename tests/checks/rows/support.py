"""Tables for the tests of the checks that compare rows."""

import numpy as np
import pandas as pd


def table(values, **columns):
    """Features `x0`, `x1`, … and a split in which every fifth row is held out, unless `columns` gives another."""
    split = np.where(np.arange(len(values)) % 5 == 4, "test", "train")
    return pd.DataFrame(values).add_prefix("x").assign(**{"split": split, **columns})


def last_fifth(rows):
    return np.where(np.arange(rows) < 0.8 * rows, "train", "test")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def walk(*shape, seed=0):
    return noise(*shape, seed=seed).cumsum(axis=0)
