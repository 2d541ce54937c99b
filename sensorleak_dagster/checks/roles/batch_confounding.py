"""Labels that are tied to the plate, day or site on which they were measured.

The null model: every batch draws its labels with the same chances. The likelihood of a model in which each batch has
chances of its own exceeds that of the null model by a factor of 1/p with a chance of p at most, however small the
batches are.
"""

from dataclasses import dataclass, replace

import narwhals as nw
import numpy as np
import polars as pl

from sensorleak_dagster.charts import Bars, BarSeries
from sensorleak_dagster.checks.base import Affected, Check, Measurement
from sensorleak_dagster.checks.counting import ROWS, count_missing
from sensorleak_dagster.checks.identities import lookalike_doubt, rows_per_id
from sensorleak_dagster.checks.spanning import GROUP, Spanning
from sensorleak_dagster.dataset.sampling import survey
from sensorleak_dagster.dataset.splits import Splits
from sensorleak_dagster.dataset.targets import target_of
from sensorleak_dagster.finding import Cure
from sensorleak_dagster.inputs.engines import first_rows
from sensorleak_dagster.policy import Policy, Severity
from sensorleak_dagster.stats.evidence import FALSE_ALARMS
from sensorleak_dagster.wording import count, listing, quote

# The share of a label's variance that the batch must explain. Plates that are 80:20 and 20:80 reach it.
TIED = 1 / 3
# With each class on this many batches, and every batch on one side, a batch's quirks cannot pass for the class.
AMPLE_BATCHES = 10
MOST_COMBINATIONS = 1_000_000
MEDIAN_ROWS = 20_000
CHART_BATCHES = 12
_SHOWN_CLASSES = 3
_ON_BATCH = "__sl_on_batch"


@dataclass(frozen=True)
class _Tie:
    """A class that is tied to the batch, and the batches where it is commoner than elsewhere, the fullest first."""

    label: object
    batches: list[object]


class BatchConfounding(Check):
    name = "batch_confounding"
    kind = "sign"
    claim = "the label is not tied to the batch"
    remedy = (
        "No split of these rows separates the label from the batch: measure every class in every batch, or add batches "
        'of each class and hold out whole ones with the goal "new_batches".'
    )
    expectation = "ExpectLabelsToNotBeConfoundedWithBatches"
    needs = ("batch", "target")
    each_target = True

    def missing_role(self, policy: Policy) -> str | None:
        # That goal is about the batches alone.
        return None if "new_batches" in policy.goals else super().missing_role(policy)

    def severity(self, policy: Policy) -> Severity:
        return (policy.severities or {}).get(self.name, "error" if "new_batches" in policy.goals else "warn")

    def measure(self, splits: Splits) -> Measurement:
        column = str(splits.policy.batch)
        (batch,) = splits.ids(column)
        spanning = Spanning(splits, rows_per_id(splits, [column]).rename({batch: GROUP}))
        parts = [_measure_sides(splits, spanning)] if "new_batches" in splits.policy.goals else []
        parts += [_measure_ties(splits, _Table(splits, batch), spanning)] if splits.policy.target else []
        return replace(
            next((part for part in parts if part.found), parts[-1]),
            summary=" ".join(part.summary for part in parts),
            columns=[column],
            metrics={"shared_batches": spanning.groups, **parts[-1].metrics},
            missing=count_missing(splits, {batch: column}),
            doubt=next(filter(None, (part.doubt for part in parts)), None),
        )


class _Table:
    """The rows of each class on each batch. Numbers fall in two classes, at their median."""

    def __init__(self, splits: Splits, batch: str) -> None:
        self.splits, self.target = splits, target_of(splits)
        name = self.target.name
        rows, label = splits.frame(batch, name).drop_nulls(), nw.col(name)
        if self.target.kind == "numbers":
            some = survey(splits, name, rows=MEDIAN_ROWS)[name].drop_nulls().sort()
            median = some[len(some) // 2] if len(some) else 0
            high = label > median if median == some.min() else label >= median
            label = nw.when(high).then(nw.lit("high")).otherwise(nw.lit("low"))
        elif self.target.kind == "other":
            rows, label = rows.head(0), nw.lit(0)
        grouped = rows.with_columns(batch=nw.col(batch), label=label).group_by("batch", "label")
        counts = splits.collect(first_rows(grouped.agg(nw.len().alias(ROWS)), MOST_COMBINATIONS, "batch", "label"))
        self.exact = counts.height < MOST_COMBINATIONS
        self.counts = counts.cast({ROWS: pl.Int64}).with_columns(pl.col(ROWS).sum().over("batch").alias(_ON_BATCH))
        self._sizes = self.counts.unique("batch", maintain_order=True)[_ON_BATCH].to_numpy()
        self._classes = self.counts.sort("label", ROWS, "batch", descending=[False, True, False]).partition_by("label")
        self._explained = [self._explained_share(each) for each in self._classes]
        self.explained = max(self._explained, default=0.0)

    def ties(self) -> list[_Tie]:
        """The classes that the batch predicts well, or that all come from one of the smaller batches."""
        total, ties = self._sizes.sum(), []
        least_evidence = np.log(max(len(self._classes), 1) / FALSE_ALARMS)
        for rows, explained in zip(self._classes, self._explained, strict=True):
            confined = rows.height == 1 and 2 * rows[_ON_BATCH].item() <= total
            if (confined or explained >= TIED) and self._evidence(rows) >= least_evidence:
                common = rows.filter(pl.col(ROWS) / pl.col(_ON_BATCH) > pl.col(ROWS).sum() / total)
                ties.append(_Tie(rows["label"][0], common["batch"].to_list()))
        return ties

    def sentence(self, ties: list[_Tie]) -> str:
        target, batch = quote(self.target.column), quote(self.splits.policy.batch)
        note = "" if self.exact else f" The first {len(self._sizes):,} batches were examined."
        if not ties:
            return f"{target} is not tied to {batch}, over {count(len(self._sizes), 'batch', 'batches')}.{note}"
        places = [f"{quote(tie.label)} sits on {listing(tie.batches, 3)}" for tie in ties[:_SHOWN_CLASSES]]
        places += [f"and so on for {len(ties) - len(places):,} more"] * (len(ties) > len(places))
        return f"{target} is tied to {batch}: {'; '.join(places)}.{note}"

    def chart(self, ties: list[_Tie]) -> Bars:
        label = ties[0].label if ties else self.counts["label"][0]
        inside = (pl.col(ROWS) * (pl.col("label") == label)).sum().alias(ROWS)
        batches = self.counts.group_by("batch", _ON_BATCH).agg(inside).sort(-pl.col(ROWS) / pl.col(_ON_BATCH), "batch")
        batches = batches.gather_every((batches.height - 1) // CHART_BATCHES + 1)
        series = [
            BarSeries(str(label), "leak" if ties else "heldout", batches[ROWS].to_list()),
            BarSeries("other labels", "train", (batches[_ON_BATCH] - batches[ROWS]).to_list()),
        ]
        title = f"{self.target.column} per {self.splits.policy.batch}"
        return Bars(title, "rows", [str(batch) for batch in batches["batch"]], series, stacked=True)

    def _explained_share(self, rows: pl.DataFrame) -> float:
        """The adjusted R² of "is of this class" on the batch, which many small batches do not inflate."""
        total, members = self._sizes.sum(), rows[ROWS].to_numpy()
        if members.sum() == total or len(self._sizes) == total:
            return 0.0
        within = (members * (1 - members / rows[_ON_BATCH].to_numpy())).sum() / (total - len(self._sizes))
        return max(float(1 - within / (members.sum() * (1 - members.sum() / total) / (total - 1))), 0.0)

    def _evidence(self, rows: pl.DataFrame) -> float:
        """The log of the likelihood ratio, with each batch's share of the class drawn around the overall one."""
        from scipy.special import betaln

        members, sizes = rows[ROWS].to_numpy(), rows[_ON_BATCH].to_numpy()
        share = members.sum() / self._sizes.sum()
        pooled = self._sizes.sum() * (share * np.log(share) + (1 - share) * np.log1p(-share))
        if_absent = (betaln(share, 1 - share + self._sizes) - betaln(share, 1 - share)).sum()
        for_presence = (betaln(share + members, 1 - share + sizes - members) - betaln(share, 1 - share + sizes)).sum()
        return float(if_absent + for_presence - pooled)


def _measure_ties(splits: Splits, table: _Table, spanning: Spanning) -> Measurement:
    if table.counts.is_empty():
        doubt = f"No row with a batch has a class or a number in {quote(table.target.column)}."
        return Measurement(found=False, summary="The labels were not examined.", doubt=doubt)
    ties = table.ties()
    ample = ties and not spanning.groups and all(len(tie.batches) >= AMPLE_BATCHES for tie in ties)
    return Measurement(
        found=bool(ties),
        summary=table.sentence(ties),
        affected=Affected(splits.heldout_rows if ties else 0),
        metrics={"explained_share": table.explained},
        excuse="This is allowed, as each class has many batches and none is on both sides." if ample else None,
        exact=table.exact,
        proven=False,
        details=lambda limit: table.counts.drop(_ON_BATCH).rename({ROWS: "rows"}).slice(0, limit),
        headings={"batch": str(splits.policy.batch), "label": str(splits.policy.target)},
        chart=lambda: table.chart(ties),
    )


def _measure_sides(splits: Splits, spanning: Spanning) -> Measurement:
    column = str(splits.policy.batch)
    summary = f"No batch in {quote(column)} is on both sides."
    if spanning.groups:
        summary = f"{count(spanning.groups, 'batch', 'batches')} in {quote(column)} {spanning.predicate}."
    return Measurement(
        found=spanning.groups > 0,
        summary=summary,
        affected=spanning.affected,
        doubt=lookalike_doubt(splits, [[column]]),
        cure=Cure("Hold out whole batches", resplit=True, goal="new_batches"),
        details=spanning.details,
        headings={"group": column},
    )
