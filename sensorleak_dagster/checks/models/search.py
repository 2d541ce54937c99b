"""How much of a search's best score comes from picking the best of many on the folds that report it."""

import math
import warnings
from typing import Any

import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Check, Measurement
from sensorleak_dagster.checks.models.examples import Examples, examples_for, finding_of, is_split, open_splits
from sensorleak_dagster.checks.models.scoring import describe_failure, seeded_clone
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.finding import Finding
from sensorleak_dagster.inputs.tables import ROW
from sensorleak_dagster.policy import Policy
from sensorleak_dagster.splitting import PolicyCV
from sensorleak_dagster.splitting.splitter import Fold
from sensorleak_dagster.stats.arrays import Array, codes
from sensorleak_dagster.wording import count, quote
from sensorleak_dagster.workers import run_all

# Less optimism than this changes no decision. For a negated error, it is a share of that error.
LEAST_OPTIMISM = 0.03


def check_search(search: Any, data: Any, policy: Policy) -> Finding:
    """Compare a search's `best_score_` with the score of the whole search in nested cross-validation.

    Args:
        search: A fitted `GridSearchCV` or its kin. It is never changed.
        data: The split, as for `audit`; or, without a split column, the rows that the search was fitted on.
        policy: Names the `target`, and the `entity` if the search's folds need groups.
    """
    return finding_of(CheckSearch(model=search), open_splits(data, policy))


class CheckSearch(Check):
    name = "check_search"
    kind = "sign"
    claim = "a search's best score is not inflated by picking the best of many"
    remedy = "Search on train rows alone, and report a score on held-out rows or from nested cross-validation."
    needs = ("target",)

    def measure(self, splits: Splits) -> Measurement:
        search = self.model
        if not all(hasattr(search, name) for name in ("best_score_", "cv_results_", "best_params_", "estimator")):
            raise LeakageInputError(
                f"This {quote(type(search).__name__)} has no `best_score_`. Pass a fitted `GridSearchCV` or its kin; "
                "with several metrics, name one in `refit`."
            )
        if self.missing_role(splits.policy):
            raise LeakageInputError("`check_search` needs `target`, which the policy does not give.")
        nesting = _Nesting(search, splits, examples_for(search, splits))
        try:
            with warnings.catch_warnings(action="ignore"):
                folds, used_heldout = nesting.folds_searched()
                honest = np.array(run_all("Searching again", lambda fold: nesting.score(fold, folds), folds))
        except Exception as error:
            doubt = (
                f"{describe_failure('Searching again', error)} Check the policy's `features`, `target` and `entity`."
            )
            return Measurement(found=False, summary="", doubt=doubt)
        if not np.isfinite([*honest, search.best_score_]).all():
            return Measurement(found=False, summary="", doubt="Some folds have no finite score: use larger folds.")
        return _measurement(search, nesting, honest, used_heldout)


class _Nesting:
    def __init__(self, search: Any, splits: Splits, examples: Examples) -> None:
        self.search, self.splits, self.examples = search, splits, examples
        several = isinstance(search.scorer_, dict)
        self.scorer = search.scorer_[search.refit] if several else search.scorer_
        key = search.refit if several else "score"
        self.reported = np.array(
            [search.cv_results_[f"split{fold}_test_{key}"][search.best_index_] for fold in range(search.n_splits_)]
        )

    def folds_searched(self) -> tuple[list[Fold], bool]:
        """The search's folds, and whether they took in held-out rows: only then do all rows give its scores again."""
        every, splits = np.arange(len(self.examples.partitions)), self.splits
        if not is_split(splits) or splits.layout.folds:
            return self._folds(every), False
        candidates = [self.examples.rows_in(pair.train) for pair in splits.pairs] + [every]
        options = [(folds, rows is every) for rows in candidates if (folds := self._folds_if_they_fit(rows))]
        repeated = next((option for option in options if self._repeats_scores(option[0])), None)
        return repeated or (options[0] if options else (self._folds(candidates[0]), False))

    def _folds_if_they_fit(self, rows: Array) -> list[Fold]:
        """Folds that were given as positions fit only the rows that they were made for."""
        try:
            return self._folds(rows)
        except (IndexError, ValueError):
            return []

    def _folds(self, rows: Array) -> list[Fold]:
        from sklearn.base import is_classifier
        from sklearn.model_selection import check_cv

        inputs, labels = self.examples.take(rows)
        cv = check_cv(self.search.cv, labels, classifier=is_classifier(self.search.estimator))
        if isinstance(cv, PolicyCV) and cv.data is not None:
            inputs = (
                np.empty((len(rows), 0)) if len(cv.data) == len(rows) else self._read(*cv.policy.role_columns)[rows]
            )
            cv = cv if len(cv.data) == len(rows) else PolicyCV(cv.policy, cv.n_splits, seed=cv.seed)
        key = next(iter(self.splits.policy.group_keys), ())
        groups = codes(*self._read(*self.splits.ids(*key))[rows]) if key else None
        folds = [(rows[train], rows[test]) for train, test in cv.split(inputs, labels, groups)]
        if not folds:
            raise ValueError("The search's `cv` was a generator, and is used up. Pass the splitter or a list.")
        return folds

    def _read(self, *columns: str) -> pl.DataFrame:
        return self.splits.collect(self.splits.frame(ROW, *columns)).sort(self.splits.table_order).select(columns)

    def _repeats_scores(self, folds: list[Fold]) -> bool:
        from sklearn.base import clone

        best = seeded_clone(clone(self.search.estimator).set_params(**clone(self.search.best_params_, safe=False)))
        return len(folds) == len(self.reported) and all(
            math.isclose(self.scorer(clone(best).fit(*self.examples.take(train)), *self.examples.take(test)), score)
            for (train, test), score in zip(folds, self.reported, strict=True)
        )

    def score(self, fold: Fold, folds: list[Fold]) -> float:
        """Search within one fold's train rows, on what is left there of the other folds; then score its test rows."""
        train, test = fold
        inner = [tuple(np.flatnonzero(np.isin(train, side)) for side in other) for other in folds]
        inner = [other for other in inner if all(map(len, other))]
        search = seeded_clone(self.search).set_params(
            cv=inner if len(inner) > 1 else 2, refit=self.search.refit or True, n_jobs=None, verbose=0
        )
        return float(self.scorer(search.fit(*self.examples.take(train)).best_estimator_, *self.examples.take(test)))


def _measurement(search: Any, nesting: _Nesting, honest: Array, used_heldout: bool) -> Measurement:
    reported, score, candidates = float(search.best_score_), float(honest.mean()), len(search.cv_results_["params"])
    paired = nesting.reported - honest if len(honest) == len(nesting.reported) else honest
    least = LEAST_OPTIMISM * (abs(score) if reported < 0 else max(reported, 1))
    inflated = candidates > 1 and reported - score > max(least, _standard_error(paired))
    summary = (
        f"The best of {count(candidates, 'candidate')} reports {reported:.3g}, {'but' if inflated else 'and'} the "
        f"search scores {score:.3g} in nested cross-validation."
    )
    series = [
        BarSeries(f"{name}: {mean:.3g}", tone, [mean], [(mean - error, mean + error)])  # type: ignore[arg-type]
        for name, tone, mean, error in (
            ("reported", "leak" if inflated else "heldout", reported, _standard_error(nesting.reported)),
            ("nested", "train", score, _standard_error(honest)),
        )
    ]
    return Measurement(
        found=inflated or used_heldout,
        summary=summary + " It was fitted on the held-out rows too." * used_heldout,
        metrics={"reported_score": reported, "honest_score": score, "gap": reported - score, "candidates": candidates},
        exact=False,
        details=lambda limit: pl.DataFrame({"fold": range(len(honest)), "honest_score": honest})[:limit],
        chart=lambda: Bars("The reported and the honest score, with standard errors", "score", [""], series),
    )


def _standard_error(scores: Array) -> float:
    return float(scores.std() / math.sqrt(max(len(scores) - 1, 1)))
