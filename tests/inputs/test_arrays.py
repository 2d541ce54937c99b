"""Arrays in every container give the findings of the same values in a table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from sklearn.model_selection import KFold, train_test_split
from sklearn.preprocessing import StandardScaler

from sensorleak_dagster import History, LeakageInputError, Policy, audit, check_fitted, make_split
from sensorleak_dagster.inputs import arrays

RNG = np.random.default_rng(0)
X = np.ascontiguousarray(sliding_window_view(RNG.normal(size=(2000, 3)), 20, axis=0)[::10].transpose(0, 2, 1))
Y = RNG.integers(3, size=len(X))
PARTS = X_TRAIN, X_TEST, Y_TRAIN, Y_TEST = train_test_split(X, Y, random_state=0)
NAMED = dict(zip(["X_train", "X_test", "y_train", "y_test"], PARTS, strict=True))


class Items:
    """A map-style data set."""

    def __init__(self, inputs, labels):
        self.inputs, self.labels = inputs, labels

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, position):
        return self.inputs[position], self.labels[position]


def each_side(make):
    return lambda _: {"train": make(X_TRAIN, Y_TRAIN), "test": make(X_TEST, Y_TEST)}


def saved(save):
    def container(folder):
        save(folder / "split.npz", **NAMED)
        return folder / "split.npz"

    return container


def side_files(folder):
    np.savez(folder / "train.npz", X=X_TRAIN, y=Y_TRAIN)
    np.savez(folder / "test.npz", X=X_TEST, y=Y_TEST)
    return {"train": folder / "train.npz", "test": folder / "test.npz"}


def in_torch(inputs, labels):
    torch = pytest.importorskip("torch")
    return torch.tensor(inputs, requires_grad=True), torch.tensor(labels)


def torch_subset(inputs, labels):
    data = pytest.importorskip("torch.utils.data")
    return data.Subset(data.TensorDataset(*in_torch(inputs, labels)), range(len(labels)))


def in_xarray(inputs, labels):
    variables = {"X": (("row", "step", "channel"), inputs), "y": ("row", labels), "gain": ("channel", [1, 2, 3])}
    return pytest.importorskip("xarray").Dataset(variables, {"channel": list("xyz")})


def hugging_face(inputs, labels, typed=False):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"X": datasets.Array2D((20, 3), "float64"), "y": datasets.Value("int64")})
    backwards = datasets.Dataset.from_dict({"X": inputs[::-1], "y": labels[::-1]}, features if typed else None)
    return backwards.select(range(len(labels))[::-1])


SIDES = {
    "pair": lambda inputs, labels: (inputs, labels),
    "lists": lambda inputs, labels: (list(inputs), labels.tolist()),
    "column of labels": lambda inputs, labels: (inputs, labels[:, None]),
    "series": lambda inputs, labels: (inputs, pd.Series(labels, name="activity")),
    "mapping": lambda inputs, labels: {"X": inputs, "y": labels},
    "map-style": Items,
    "torch": in_torch,
    "torch subset": torch_subset,
    "xarray": in_xarray,
    "hugging face": hugging_face,
    "hugging face tensors": lambda *side: hugging_face(*side, typed=True),
}
CONTAINERS = {
    **{name: each_side(make) for name, make in SIDES.items()},
    "train_test_split": lambda _: PARTS,
    "keras": lambda _: ((X_TRAIN, Y_TRAIN), (X_TEST, Y_TEST)),
    "side by side": lambda _: (X_TRAIN, Y_TRAIN, X_TEST, Y_TEST),
    "named": lambda _: NAMED,
    "named otherwise": lambda _: {"trainX": X_TRAIN, "train_labels": Y_TRAIN, "x_test": X_TEST, "Y_test": Y_TEST},
    "npz": saved(np.savez),
    "compressed npz": saved(np.savez_compressed),
    "npz for each side": side_files,
}


@pytest.fixture(scope="module")
def expected():
    tables = each_side(lambda inputs, labels: pl.DataFrame({"X": inputs, "y": labels}))(None)
    report = audit(tables, Policy(target="y"))
    assert report["shared_samples"].status == "leak"
    return report.to_dict()


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_findings(name, expected, tmp_path):
    assert audit(CONTAINERS[name](tmp_path), Policy()).to_dict() == expected


@pytest.mark.parametrize("name", SIDES)
def test_make_split_gives_sides_that_pass(name):
    side = SIDES[name](X, Y)
    made = make_split(side, Policy())
    assert list(made) == ["train", "test"]
    assert type(made["train"]) is type(side) or name in ("map-style", "torch subset")
    report = audit(made, Policy(), checks=["shared_samples", "target_leakage"])
    assert report["shared_samples"].status == "clean"
    assert report["shared_samples"].coverage.rows > 0.9 * len(X)


def test_a_leaky_split_is_pooled_and_each_label_stays_with_its_window():
    made = make_split(train_test_split(X, X[:, 0, 0] > 0, random_state=0), Policy())
    assert all((labels == (inputs[:, 0, 0] > 0)).all() for inputs, labels in made.values())
    assert audit(made, Policy(), checks="shared_samples").passed


def test_arrays_alone_folds_and_a_split_column():
    assert audit({"train": X_TRAIN, "test": X_TEST}, Policy())["shared_samples"].status == "leak"
    assert audit((X, Y), Policy(), cv=KFold(3, shuffle=True, random_state=0))["shared_samples"].status == "leak"
    table = {"X": X, "subject": np.arange(len(X)) // 20, "split": np.where(Y == 0, "test", "train")}
    assert audit(table, Policy(entity="subject"))["entity_overlap"].status == "leak"
    with pytest.raises(LeakageInputError, match="`make_split` does that"):
        audit((X, Y), Policy())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda values: pd.DataFrame(values).add_prefix("X")])
def test_a_matrix_is_examined_column_by_column(form):
    values = np.random.default_rng(1).normal(size=(300, 5))
    parts = train_test_split(form(values), values[:, 3] * 2 + 1, random_state=0)
    found = audit(parts, Policy())["target_leakage"]
    assert (found.columns, found.summary[:6]) in ((["X"], "`X[3]`"), (["X3"], "`X3` i"))
    assert set(found.coverage.columns) in ({"X", "y"}, {"X0", "X1", "X2", "X3", "X4", "y"})


def test_fitted_objects_on_arrays():
    flat = [X_TRAIN[:, 0], X_TEST[:, 0]]
    assert check_fitted(StandardScaler().fit(np.vstack(flat)), flat, Policy()).status == "leak"
    assert check_fitted(StandardScaler().fit(flat[0]), flat, Policy(features="X")).status == "clean"
    assert check_fitted(StandardScaler().fit(X_TRAIN.reshape(-1, 3)), PARTS, Policy()).status == "clean"


@pytest.mark.parametrize("row_id", ["number", "X"])
def test_history_of_arrays(row_id, tmp_path):
    def split(seed):
        train, test = train_test_split(np.arange(len(X)), random_state=seed)
        return {label: {"X": X[rows], "number": rows} for label, rows in (("train", train), ("test", test))}

    history, policy = History(tmp_path), Policy(row_id=row_id)
    assert history.audit(split(0), policy, key="windows").passed
    assert history.audit(split(1), policy, key="windows")["split_churn"].status == "leak"


def test_a_train_side_without_labels():
    values = np.random.default_rng(1).normal(size=(400, 3))
    labels = values[300:, 0] > 1
    for train in (values[:300], pd.DataFrame(values[:300], columns=["X[0]", "X[1]", "X[2]"])):
        assert audit({"train": train, "test": (values[300:], labels)}, Policy()).passed
    values[300:, 2] = labels
    assert audit({"train": values[:300], "test": (values[300:], labels)}, Policy())["target_leakage"].status == "leak"


def test_npy_files_are_mapped_and_never_copied(tmp_path):
    paths = {name: tmp_path / f"{name}.npy" for name in NAMED}
    for name, path in paths.items():
        np.save(path, NAMED[name])
    stored = arrays.read_numpy(paths["X_train"])
    assert isinstance(stored, np.memmap)
    assert np.shares_memory(arrays.to_column(stored).to_numpy(), stored)
    assert audit(paths, Policy()).to_dict() == audit(PARTS, Policy()).to_dict()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_nothing_is_unpickled(tmp_path, save):
    save(tmp_path / "x.npz", X_train=np.array([{"a": 1}]), X_test=np.array([{"a": 2}]))
    with pytest.raises(LeakageInputError, match="not unpickled"):
        audit(tmp_path / "x.npz", Policy())


def test_refusals(monkeypatch):
    with pytest.raises(LeakageInputError, match="`X` has 149 rows, `y` has 148 rows"):
        audit({"train": (X_TRAIN, Y_TRAIN[1:]), "test": (X_TEST, Y_TEST)}, Policy())
    monkeypatch.setattr(arrays, "MOST_GATHERED_VALUES", 1000)
    with pytest.raises(LeakageInputError, match="at most 1,000 are gathered"):
        audit(each_side(Items)(None), Policy())


LABELS = np.random.default_rng(7).normal(size=200)
AXES = pd.DataFrame(np.random.default_rng(8).normal(size=(200, 3)), columns=list("xyz"))


@pytest.mark.parametrize("policy", [Policy(), Policy(target="y")])
def test_a_feature_named_like_the_labels_is_still_examined(policy):
    assert audit(train_test_split(AXES, LABELS), policy).passed
    found = audit(train_test_split(AXES.assign(y=2 * LABELS + 1), LABELS), policy)["target_leakage"]
    assert (found.status, found.columns) == ("leak", ["X.y"])
    with pytest.raises(LeakageInputError, match=r"Call that column `X\.y`"):
        audit(train_test_split(AXES, LABELS), policy.replace(features=["x", "y"]))


@pytest.mark.parametrize("policy", [Policy(), Policy(target=["t", "u"])])
def test_a_frame_of_labels_keeps_its_columns(policy):
    labels = pd.DataFrame({"t": np.where(AXES.x > 0, "up", "down"), "u": LABELS})
    report = audit(train_test_split(AXES.assign(z=LABELS), labels), policy)
    assert [(each.check, each.columns) for each in report.findings if not each.passed] == [("target_leakage", ["z"])]


def test_the_index_of_a_frame_beside_its_labels_gives_the_order():
    assert audit(train_test_split(AXES.cumsum(), LABELS, random_state=0), Policy())["shuffled_stream"].status == "leak"


def test_inputs_and_labels_are_never_taken_for_sides():
    with pytest.raises(LeakageInputError, match="or two sides"):
        make_split([AXES.x.to_numpy(), LABELS], Policy())
    inputs, labels = make_split((AXES, AXES.add_prefix("next_") ** 2), Policy())["train"]
    assert inputs.shape == labels.shape == (160, 3)
    assert audit([AXES[:150].assign(label=LABELS[:150]), AXES[150:]], Policy(target="label")).passed


def test_make_split_takes_files_lists_and_lazy_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", AXES.to_numpy())
    np.save("y.npy", LABELS)
    for data in (
        ("X.npy", "y.npy"),
        (pl.from_pandas(AXES).lazy(), LABELS),
        (sparse.coo_matrix(AXES), LABELS),
        ([[1.0 * row] * (1 + row % 3) for row in range(200)], LABELS),
        train_test_split(AXES, list(LABELS)),
    ):
        sides = make_split(data, Policy())
        assert sorted([*sides["train"][1], *sides["test"][1]]) == sorted(LABELS)
    assert make_split({"X": "X.npy", "y": "y.npy"}, Policy())["test"]["X"].shape == (40, 3)
    AXES[:100].to_csv("a.csv", index=False)
    AXES[100:].to_csv("b.csv", index=False)
    assert len(make_split({"train": "a.csv", "test": "b.csv"}, Policy())) == 200
    with pytest.raises(LeakageInputError, match="only some have `y`"):
        make_split({"train": AXES.to_numpy(), "test": (AXES.to_numpy(), LABELS)}, Policy())


@pytest.mark.parametrize("step", [1, 17, 46])
def test_a_copy_of_any_step_of_a_sequence_is_found(step):
    labels = np.random.default_rng(9).normal(size=(200, 48))
    found = audit(train_test_split(AXES.assign(z=labels[:, step]), labels), Policy())["target_leakage"]
    assert (found.status, found.columns) == ("leak", ["z"])
