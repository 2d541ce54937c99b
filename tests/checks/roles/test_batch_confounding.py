import numpy as np
import pytest

from sensorleak_dagster import LeakageInputError
from tests.checks.rows.support import noise, table
from tests.support import finding


def check(plate, label, split=None, **policy):
    frame = table(noise(len(plate), 2), plate=plate, label=label, **({} if split is None else {"split": split}))
    return finding("batch_confounding", frame, **{"batch": "plate", "target": "label", **policy})


PLATE = np.arange(400) // 100
WHOLE_PLATES = np.where(PLATE == 3, "test", "train")


def test_says_which_classes_sit_on_which_batches():
    found = check(PLATE, np.where(PLATE % 2, "sick", "well"))
    assert (found.status, found.severity, found.affected_rows) == ("leak", "warn", 80)
    assert "`sick` sits on `1` and `3`; `well` sits on `0` and `2`" in found.summary
    assert found.details().values.tolist()[:2] == [[0, "well", 100], [1, "sick", 100]]


def test_holding_out_one_of_a_few_batches_is_no_cure():
    assert check(PLATE, PLATE % 2, WHOLE_PLATES).status == "leak"


def test_holding_out_some_of_many_batches_is():
    plate = np.arange(400) // 10
    assert check(plate, plate % 2).status == "leak"
    assert check(plate, plate % 2, np.where(plate % 5, "train", "test")).status == "allowed"


@pytest.mark.parametrize(("majority", "status"), [(50, "clean"), (70, "clean"), (85, "leak")])
def test_the_explained_share_is_the_adjusted_r_squared(majority, status):
    found = check(PLATE, (np.arange(400) % 100 < majority) == PLATE % 2)
    assert found.status == status
    unexplained = 4 * majority * (100 - majority) / 100**2 * 399 / 396
    assert found.metrics["explained_share"] == pytest.approx(max(1 - unexplained, 0))


def test_a_rare_class_on_one_plate():
    assert "`True` sits on `0`" in check(PLATE, np.arange(400) < 15).summary
    assert check(PLATE, np.arange(400) < 2).status == "clean"


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("share", [0.01, 0.5])
def test_tiny_batches_with_random_labels(size, share):
    labels = (np.random.default_rng(seed).random(300) < share for seed in range(5))
    assert {check(np.arange(300) // size, label).status for label in labels} == {"clean"}


def test_numbers_are_judged_by_their_halves_so_that_spikes_do_not_matter():
    dose = noise(400) + 1e6 * (np.arange(400) == 7)
    assert "`high` sits on" in check(PLATE, dose + 3 * PLATE).summary
    assert check(PLATE, dose).status == "clean"


@pytest.mark.parametrize("target", ["label", None])
def test_the_goal_new_batches_forbids_a_batch_on_both_sides(target):
    label, policy = np.arange(400) % 2, {"generalize_to": "new_batches", "target": target}
    found = check(PLATE, label, **policy)
    assert (found.status, found.severity, found.affected_rows) == ("leak", "error", 80)
    assert found.metrics["shared_batches"] == len(found.details()) == 4
    assert check(PLATE, label, WHOLE_PLATES, **policy).status == "clean"


def test_a_tie_alone_only_warns_under_that_goal():
    assert check(PLATE, PLATE % 2, WHOLE_PLATES, generalize_to="new_batches").severity == "warn"


def test_what_was_not_examined_is_not_clean():
    label = np.arange(400) % 2
    assert check(np.where(PLATE, PLATE, np.nan), label).status == "unchecked"
    assert check(PLATE, np.full(400, np.nan)).status == "unchecked"
    assert check(PLATE, [["a", "b"]] * 400).status == "unchecked"
    respelt = np.where(PLATE == 3, "p0", np.char.add("P", PLATE.astype(str)))
    assert check(respelt, label, WHOLE_PLATES, generalize_to="new_batches").status == "unchecked"
    with pytest.raises(LeakageInputError, match="needs `target`"):
        check(PLATE, label, target=None)
