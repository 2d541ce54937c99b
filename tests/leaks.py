"""For each check, a small table that has its leak."""

from functools import cache

import numpy as np
import pandas as pd

import benchmarks.detection.leaks  # noqa: F401 - registers the forms
from benchmarks.detection.forms import FORMS
from sensorleak_dagster import Policy
from tests.checks.roles.oracles import EXACT_CHECKS, ROLES, typed_table
from tests.support import fifth


def subjects_with_offsets():
    rng = np.random.default_rng(0)
    subject, signal = np.arange(4000) // 200, rng.normal(size=4000)
    offset = rng.normal(0, 3, 20)[subject]
    table = pd.DataFrame(
        {"subject": subject, "x": signal + offset, "hint": offset + rng.normal(0, 0.1, 4000), "y": signal > 0}
    )
    return fifth(table), Policy(entity="subject", target="y")


@cache
def leaky_case(check):
    """A table and its policy. A new check needs only a form in the detection benchmark."""
    if check in EXACT_CHECKS:
        return fifth(typed_table(seed=0, rows=200)), Policy(**ROLES)
    if check == "score_gap":
        return subjects_with_offsets()
    if check == "permutation_test":
        return subjects_with_offsets()[0][::37], Policy(target="y", ignore="subject")
    form = next(form for form in FORMS if form.check == check)
    case = min((form.case(seed, leak=True) for seed in range(3)), key=lambda case: case.table.size)
    return case.table, Policy(**case.policy)
