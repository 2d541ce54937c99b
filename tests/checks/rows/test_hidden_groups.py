import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import train_test_split

from tests.checks.rows.support import noise, table
from tests.support import fifth, finding


def check(data, **policy):
    return finding("hidden_groups", data, **policy)


def marked(groups, each, strength=2):
    """Rows that carry a mark of their group, and each row's group."""
    group = np.arange(groups).repeat(each)
    return table(noise(len(group), 8) + strength * noise(groups, 8, seed=1)[group]), group


@pytest.mark.parametrize("spell", [lambda group: group * 7, lambda group: group * 1.0, lambda group: group.astype(str)])
def test_names_the_column_and_counts_its_rows(spell):
    frame, group = marked(20, 20)
    found = check(frame.assign(c=spell(group), inert=np.arange(400) % 23))
    assert (found.columns, found.affected_rows, found.metrics["shared_groups"]) == (["c"], 80, 20)
    assert found.metrics["chance_share"] == pytest.approx(1 / 20)
    assert found.details()[["train_rows", "test_rows"]].values.tolist() == [[16, 4]] * 20


@pytest.mark.parametrize(("groups", "each"), [(60, 5), (8_000, 5)])
@pytest.mark.parametrize(("template", "part"), [("p{0}_rep{1}", "p0"), ("take{1}/S{0:05d}.wav", "S00000")])
def test_part_of_an_id(groups, each, template, part):
    frame, group = marked(groups, each)
    frame["name"] = [template.format(subject, row % each) for row, subject in enumerate(group)]
    found = check(frame)
    assert (found.columns, found.affected_rows) == (["name"], groups)
    assert "the part of `name`" in found.summary
    assert found.evidence[0]["group"] == part


def test_a_column_outside_the_features_is_tried_and_an_ignored_one_is_not():
    frame, group = marked(20, 20)
    assert check(frame.assign(c=group), features=["x0", "x1", "x2", "x3"]).status == "leak"
    assert check(frame.assign(c=group), ignore="c").status == "clean"


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *((name, "leak") for name in ("patientId", "unit_no", "cell", "PHONEID")),
        *((name, "clean") for name in ("c", "sensor_3", "humid")),
    ],
)
def test_few_groups_in_no_order_need_the_name_of_an_id(name, status):
    frame, group = marked(6, 50)
    assert check(frame.assign(**{name: group}).sample(frac=1, random_state=0, ignore_index=True)).status == status


def test_stacked_recordings_need_no_name_even_after_a_shuffle():
    frame, group = marked(6, 50)
    frame = frame.drop(columns="split").assign(c=group)
    train, test = train_test_split(frame, random_state=0)
    assert check(fifth(frame)).columns == check({"train": train, "test": test}).columns == ["c"]


def test_no_number_of_columns_or_of_groupings_hides_a_group():
    rng, (frame, group) = np.random.default_rng(0), marked(20, 25, strength=4)
    lots = pd.DataFrame(rng.integers(20, size=(500, 40))).add_prefix("lot").add_suffix("x")
    crowded = pd.concat([lots, frame.assign(c=rng.permutation(20)[group] * 7)], axis=1)
    assert check(crowded.sample(frac=1, random_state=0, ignore_index=True)).columns == ["c"]
    wide = table(noise(500, 1_000), subject=group)
    assert check(wide).status == "clean"
    wide[["x1", "x2", "x3"]] = noise(20, 3, seed=1)[group] + 0.1 * noise(500, 3, seed=2)
    assert check(wide).columns == ["subject"]


@pytest.mark.parametrize("form", ["steps last", "steps first", "numbered"])
def test_windows_that_differ_only_in_the_power_of_their_channels(form):
    trial = np.arange(300) // 20
    cut = np.exp(0.3 * noise(15, 8, 1, seed=1))[trial] * noise(300, 8, 100)
    if form == "numbered":
        frame = pd.DataFrame(
            cut.reshape(300, -1), columns=[f"{axis}_{step}" for axis in "abcdefgh" for step in range(100)]
        )
    else:
        frame = pd.DataFrame({"eeg": list(cut if form == "steps last" else cut.transpose(0, 2, 1))})
    assert check(fifth(frame.assign(trial=trial))).columns == ["trial"]
    assert check(fifth(frame.assign(trial=np.random.default_rng(0).permutation(trial)))).status == "clean"


def test_two_nights_of_one_person_under_a_declared_id():
    frame, person = marked(20, 40)
    night = np.arange(800) // 20 % 2
    frame["record"] = [f"p{who}_night{when}" for who, when in zip(person, night, strict=True)]
    found = check(frame.assign(split=np.where((night == 1) & (person < 8), "test", "train")), entity="record")
    assert (found.columns, found.metrics["shared_groups"]) == (["record"], 8)
    assert "`p0` in `p0_night1`" in found.summary
    assert check(frame.assign(split=np.where(person < 4, "test", "train")), entity="record").status == "clean"


def test_times_of_day_are_no_groups():
    frame, group = marked(24, 20)
    assert check(frame.assign(c=[f"{hour:02}:00" for hour in group + 1])).status == "clean"


@pytest.mark.parametrize("name", ["product_type", "class_id", "hour", "start_date"])
def test_categories_are_no_groups(name):
    frame, group = marked(24, 20)
    assert check(frame.assign(**{name: group})).status == "clean"


def test_groups_that_leave_no_mark_or_stay_on_one_side():
    frame, group = marked(30, 20, strength=0)
    assert check(frame.assign(subject=group)).status == "clean"
    frame, group = marked(30, 20)
    assert check(frame.assign(subject=group, split=np.where(group % 5, "train", "test"))).status == "clean"


def test_groups_that_show_only_their_class():
    group = np.arange(2_000) // 50
    frame = table(noise(2_000, 5) + 4 * noise(20, 5, seed=1)[group // 2], subject=group, label=group // 2)
    assert check(frame, target="label").status == "clean"


def test_whole_numbered_readings_are_no_groups():
    level = noise(3_000, seed=1) * 8
    frame = table(level[:, None] + 0.5 * noise(3_000, 3), rpm=level.round(), hertz=level.round() / 60)
    assert check(frame).status == "clean"


def test_readings_that_like_rows_share_are_no_groups():
    """Variants of one engine have one power, and nothing else has the next value up or down."""
    size = noise(60, seed=1)
    engine = np.random.default_rng(2).choice(60, 900, p=np.arange(1, 61) ** 2 / (np.arange(1, 61) ** 2).sum())
    frame = table((size[:, None] + 0.5 * noise(60, 6, seed=3))[engine] + 0.1 * noise(900, 6))
    power = (300 + 50 * size).round()
    assert check(frame.assign(c=power[engine])).status == "clean"
    assert check(frame.assign(c=np.random.default_rng(4).permutation(power)[engine])).status == "leak"


def test_names_that_most_rows_have_to_themselves_are_no_groups():
    town = np.append(np.arange(100).repeat(2), np.arange(100, 900))
    frame = table(noise(900, 2)[town] + 0.001 * noise(1_000, 2, seed=1))
    codes = pd.Series(np.random.default_rng(2).permutation(900)[town]).astype(str)
    names = codes.str.translate(str.maketrans("0123456789", "abcdefghij"))
    assert check(frame.assign(town=names)).status == "clean"
    assert check(frame.assign(patient=names)).status == check(frame.assign(c=codes)).status == "leak"


@pytest.mark.parametrize("by_fold", [0, 0.02])
def test_an_encoding_of_the_column_gives_nothing_away_but_attributes_do(by_fold):
    site = np.arange(2_000) // 100
    frame = table(noise(2_000, 2), site=site)
    encoded = noise(20, seed=1)[site] + by_fold * noise(2_000, seed=2) * (frame["split"] == "train")
    assert check(frame.assign(encoded=encoded)).status == "clean"
    assert check(frame.assign(age=noise(20, seed=1)[site], height=noise(20, seed=2)[site])).status == "leak"


def test_a_mark_in_two_features_among_many():
    group = np.arange(300) // 10
    values = np.hstack([noise(300, 60), noise(30, 2, seed=1)[group] + 0.05 * noise(300, 2, seed=2)])
    assert check(table(values, subject=group)).status == "leak"
    assert check(table(values, subject=np.random.default_rng(3).permutation(group))).status == "clean"


def test_a_column_that_is_the_only_feature():
    assert check(fifth(pd.DataFrame({"subject": np.arange(400) // 20}))).status == "clean"


def test_known_subjects_are_allowed_in_a_forecast():
    frame, group = marked(20, 20)
    frame = frame.assign(subject=group, time=np.arange(400) % 5)
    assert check(frame, time="time").status == "leak"
    assert check(frame, time="time", generalize_to="future").status == "allowed"


def test_parkinsons(data_dir):
    frame = fifth(pd.read_parquet(data_dir / "parkinsons_telemonitoring.parquet"))
    roles = {"time": "test_time", "target": "total_UPDRS", "ignore": "motor_UPDRS"}
    found = check(frame, **roles)
    assert (found.columns, found.metrics["shared_groups"], found.affected_rows) == (["subject#"], 42, 1_175)
    assert check(frame.rename(columns={"subject#": "c"}), **roles).columns == ["c"]
    # `age` gives the subject away, which is not news once the subject is declared.
    assert check(frame, entity="subject#", **roles).status == "clean"
