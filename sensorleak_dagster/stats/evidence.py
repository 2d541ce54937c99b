"""Evidence, and the error budget that says how much of it convinces.

Evidence is -log of the chance that data without the leak would look as suspicious. An audit of honest data may raise a
false alarm once in a hundred times. Ten checks are statistical, and each has an equal share of that budget, which it
divides equally among the tests that it tries (Bonferroni's rule).
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sensorleak_dagster.stats.arrays import Array

# One check's share of the budget.
FALSE_ALARMS = 0.001
# A check on columns looks for at most this many mechanisms, such as scaling and imputation.
MECHANISMS = 10


def least_evidence(tried: float = 1) -> float:
    """The evidence that convinces, for the best of `tried` tests of one check."""
    return math.log(tried / FALSE_ALARMS)


def evidence_of_hits(chances: Array, tried: int) -> float:
    """The evidence that some of `tried` independent trials gave hits that are each as unlikely as these."""
    logs = np.log(np.clip(np.sort(chances), 1e-300, 1))[:tried]
    hits = np.arange(1, len(logs) + 1)
    ways = np.cumsum(np.log((tried - hits + 1) / hits))
    return float(-(ways + hits * logs).min(initial=0))


def tie_chance(values: Array) -> float:
    """The chance that two rows hold the same value."""
    sizes = np.unique(values, return_counts=True)[1].astype(float)
    return float((sizes * (sizes - 1)).sum() / max(len(values) * (len(values) - 1), 1))


@contextmanager
def quietly() -> Iterator[None]:
    """Empty, constant and infinite columns give NaN, which passes no test and needs no warning."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield
