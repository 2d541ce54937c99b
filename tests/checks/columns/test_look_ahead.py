"""`future_features` beyond plain formulas: filters, labels, scaling, windows, text, and leaks in part of the rows."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal

from sensorleak_dagster.checks.columns.future_features import sample
from tests.checks.columns.support import STORAGE, mechanisms
from tests.support import finding

POLICY = {"time": "time", "entity": "sensor", "target": "y", "generalize_to": "future"}


def panel(sensors=3, rows=400, memory=0.9):
    noise = np.random.default_rng(0).normal(size=(sensors, rows, 3))
    data = pd.DataFrame(50 + signal.lfilter([1], [1, -memory], noise, axis=1).reshape(-1, 3), columns=["a", "b", "y"])
    return data.assign(
        time=np.tile(pd.date_range("2024-01-01", periods=rows, freq="h"), sensors),
        sensor=np.repeat([f"S{number:03}" for number in range(sensors)], rows),
        split=np.tile(np.where(np.arange(rows) < 0.8 * rows, "train", "test"), sensors),
    )


def check(data, **policy):
    return finding("future_features", data, **(POLICY | policy))


def along(data, function, column="b"):
    return data.groupby("sensor")[column].transform(function)


def assert_clean(data, **policy):
    found = check(data, **policy)
    assert found.status == "clean", found.summary


def zero_phase(values, cutoff=0.2):
    return signal.filtfilt(*signal.butter(2, cutoff), values)


def mode(values):
    spectrum = np.fft.rfft(np.r_[values, values[::-1]])
    return np.fft.irfft(spectrum / (1 + 2_000 * (np.linspace(0, 0.5, len(spectrum)) - 0.05) ** 2))[: len(values)]


FILTERS = {
    "filtfilt": (zero_phase, "a centred filter of `b`"),
    "a slow filtfilt": (lambda x: zero_phase(x, 0.03), "a centred filter of `b`"),
    "less its trend": (lambda x: x - zero_phase(x), "a centred filter of `b`"),
    "Savitzky-Golay": (lambda x: signal.savgol_filter(x, 11, 2), "a centred filter of `b` that reads 5 rows ahead"),
    "Gaussian": (lambda x: ndimage.gaussian_filter1d(x, 3), "a centred filter of `b`"),
    "gradient": (np.gradient, "a centred filter of `b` that reads 1 row ahead"),
    "mode": (mode, "a centred filter of `b`"),
    "a mean in other units": (lambda x: 1.8 * x.rolling(6, 1, center=True).mean() + 32, "a centred window of 6 rows"),
    "ewm backwards": (lambda x: x[::-1].ewm(span=5).mean()[::-1], "a filter of `b` that reads"),
    "a lead filled with zeros": (lambda x: x.shift(-2).fillna(0), "`b` from 2 rows later"),
    "a distant lead": (lambda x: x.shift(-60), "`b` from 60 rows later"),
    "a relative change": (lambda x: x.shift(-3) / x - 1, "the relative change from now to `b` from 3 rows later"),
}
CAUSAL = {
    "lfilter": lambda x: signal.lfilter(*signal.butter(2, 0.2), x),
    "slow lfilter": lambda x: signal.lfilter(*signal.butter(4, 0.05), x),
    "high pass": lambda x: signal.lfilter(*signal.butter(2, 0.1, "high"), x),
    "savgol": lambda x: signal.lfilter(signal.savgol_coeffs(11, 2, pos=10), 1, x),
    "ewm": lambda x: x.ewm(span=10).mean(),
    "earlier ewm": lambda x: x.shift().ewm(span=100).mean(),
    "earlier": lambda x: x.shift().fillna(0),
    "much earlier": lambda x: x.shift(2),
    "earlier change": lambda x: x.diff().shift(),
    "change in 3": lambda x: x.diff(3),
    "earlier mean": lambda x: x.shift().rolling(3).mean(),
    "mean of five": lambda x: x.rolling(5).mean(),
    "earlier total": lambda x: x.cumsum().shift(),
}


@pytest.mark.parametrize("store", ["as it is", "float32", "rounded"])
@pytest.mark.parametrize("name", FILTERS)
def test_filters_that_read_ahead(name, store):
    data, (function, words) = panel(), FILTERS[name]
    found = check(STORAGE[store](data.assign(z=along(data, function))))
    assert list(mechanisms(found)) == ["z"]
    assert words in found.summary
    assert found.severity == "error"


@pytest.mark.parametrize("thin", [lambda data: data, pd.DataFrame.dropna])
@pytest.mark.parametrize("memory", [0, 0.99])
def test_causal_filters_do_not_read_ahead_in_each_other(memory, thin):
    data = panel(memory=memory)
    causal = {name: along(data, function) for name, function in CAUSAL.items()}
    assert_clean(thin(data.assign(**causal)))
    assert check(thin(data.assign(**causal, z=along(data, zero_phase)))).columns == ["z"]


def test_two_filters_do_not_excuse_each_other():
    data = panel()
    data = data.assign(
        z=along(data, zero_phase), scaled=lambda data: 2 * data.z, later=lambda data: data.z.ewm(3).mean()
    )
    assert {"z", "scaled"} <= set(check(data).columns)


@pytest.mark.parametrize(("name", "thin"), [("before", lambda data: data), ("b_lag1", pd.DataFrame.dropna)])
@pytest.mark.parametrize("width", [2, 3, 6])
def test_a_lag_beside_a_trailing_window_of_a_column_that_is_gone(width, name, thin):
    data = panel()
    derived = {name: along(data, "shift"), "mean": along(data, lambda x: x.rolling(width).mean())}
    assert_clean(thin(data.assign(**derived).drop(columns="b")))


OF_LABELS = {
    "mean": lambda y: y.rolling(3).mean(),
    "long mean": lambda y: y.rolling(48).mean(),
    "maximum": lambda y: y.rolling(6).max(),
    "deviation": lambda y: y.rolling(6).std(),
    "ewm": lambda y: y.ewm(span=24).mean(),
    "change": lambda y: y.diff(),
    "daily change": lambda y: y.diff(24),
    "relative change": lambda y: y.pct_change(),
}


@pytest.mark.parametrize("derive", OF_LABELS.values(), ids=OF_LABELS)
def test_a_window_of_the_target_that_lacks_its_shift(derive):
    data = panel().assign(before=lambda data: along(data, "shift", "y"))
    found = check(data.assign(z=along(data, derive, "y")).dropna())
    assert mechanisms(found) == {"z": "own_label"}
    assert "`y`" in found.summary
    assert found.remedy.startswith("Shift the target")
    assert_clean(data.assign(z=along(data, lambda y: derive(y.shift()), "y")).dropna())


@pytest.mark.parametrize("derive", [lambda y: y, lambda y: y.rolling(3).mean(), lambda y: y.ewm(span=9).mean()])
@pytest.mark.parametrize("shift", [1, 5, 6, 9])
def test_labels_that_are_younger_than_the_horizon(derive, shift):
    data = panel()
    data = data.assign(y=along(data, lambda x: x.shift(-6), "a"))
    found = check(data.assign(z=along(data, lambda y: derive(y.shift(shift)), "y")).dropna(), horizon="6h")
    assert (found.status, found.columns) == (("leak", ["z"]) if shift < 6 else ("clean", []))


def test_a_lead_whose_end_was_filled_forward():
    data = panel()
    assert mechanisms(check(data.assign(z=along(data, lambda x: x.shift(-1).ffill())))) == {"z": "lead"}


def test_the_hour_does_not_read_the_next_day():
    data = panel(3, 2_000)
    kept = np.random.default_rng(0).random(len(data)) > 0.05
    assert_clean(data.assign(day=data.time.dt.day, hour=data.time.dt.hour)[kept])


@pytest.mark.parametrize("mean", [lambda x: x.rolling(5).mean(), lambda x: x.expanding().mean()])
def test_a_causal_mean_of_held_readings_is_no_interpolation(mean):
    data = panel(1, 9_000)
    held = data.b.round(2).where(np.random.default_rng(0).random(len(data)) < 0.6).ffill() + 230
    assert_clean(data.assign(b=mean(held)))


@pytest.mark.parametrize("derive", [lambda y: y.rolling(10).mean(), lambda y: y.ewm(span=10).mean()])
@pytest.mark.parametrize("flips", [0.02, 0.3])
def test_a_window_of_class_labels(derive, flips):
    data = panel(2, 1_500)
    data["y"] = np.cumsum(np.random.default_rng(0).random(len(data)) < flips) % 2
    assert mechanisms(check(data.assign(z=along(data, derive, "y")))) == {"z": "own_label"}
    assert_clean(data.assign(z=along(data, lambda y: derive(y.shift()), "y")))


@pytest.mark.parametrize("statistic", ["mean", "sum"])
def test_a_span_of_time_on_an_uneven_clock(statistic):
    data = panel(1, 2_000)
    data[["b", "y"]] -= 50
    data["time"] += pd.to_timedelta(np.random.default_rng(0).integers(-1_700, 1_700, len(data)), "s")

    def over(column, **how):
        return data.assign(z=data.rolling("6h", on="time", **how)[column].agg(statistic))

    assert mechanisms(check(over("b", center=True))) == {"z": "centred_window"}
    assert mechanisms(check(over("y"))) == {"z": "own_label"}
    assert_clean(over("b"))
    assert_clean(over("y", closed="left"))


def test_a_trailing_mean_is_no_centred_span_of_a_lag():
    data = panel(1, 2_000).sample(frac=0.99, random_state=0).sort_index()
    assert_clean(data.assign(u=data.b.shift(2), z=data.b.shift().rolling(3).mean()).dropna())


def test_a_good_sensor_of_the_target_is_no_filter_of_it():
    data = panel()
    assert_clean(data.assign(z=data.y + np.random.default_rng(1).normal(0, 0.01, len(data))))


@pytest.mark.parametrize("function", [zero_phase, lambda x: x.rolling(5, center=True).mean()])
@pytest.mark.parametrize("part", ["split == 'test'", "sensor == 'S001'", "time < '2024-01-09'"])
def test_a_leak_in_part_of_the_rows(part, function):
    data = panel(5, 800)
    honest = along(data, lambda x: x.rolling(5).mean())
    assert check(data.assign(z=along(data, function).where(data.eval(part), honest))).columns == ["z"]


@pytest.mark.parametrize("part", ["split == 'test'", "sensor < 'S004'", "time < '2024-01-15'"])
def test_a_sample_reaches_every_side_stream_and_time(part, monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 25_000)
    data = panel(20, 2_000)
    data = data.assign(z=along(data, lambda x: x.rolling(5, center=True).mean()).where(data.eval(part)))
    found = check(data)
    assert (found.columns, found.exact) == (["z"], False)


def test_a_stray_time_does_not_narrow_the_sample(monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 15_000)
    data = panel(1, 20_000)
    data = data.assign(
        time=np.r_[-(10**12), 1 : len(data)], z=pd.Series(zero_phase(data.b)).where(data.split == "test")
    )
    found = check(data)
    assert found.columns == ["z"]
    assert check(duckdb.from_df(data)).to_dict() == found.to_dict()


@pytest.mark.parametrize("column", ["b", "z"])
def test_a_sentinel_hides_nothing(column):
    data = panel().assign(z=lambda data: along(data, zero_phase))
    data.loc[217, column] = -999
    assert check(data).columns == ["z"]


def test_an_ignored_column_is_a_source_and_is_never_blamed():
    data = panel().assign(z=lambda data: along(data, zero_phase))
    assert check(data, ignore="b").columns == ["z"]
    assert_clean(data, ignore="z")


@pytest.mark.parametrize("smooth", [mode, zero_phase, lambda x: ndimage.gaussian_filter1d(x, 1)])
def test_a_reading_is_no_filter_of_what_was_smoothed_from_it(smooth):
    data = panel()
    assert_clean(data.assign(z=along(data, smooth)), ignore="z")
    assert_clean(data.assign(y=along(data, smooth)))
    assert mechanisms(check(data.assign(z=along(data, smooth, "y")))) == {"z": "filter"}


def test_the_key_is_found_among_many():
    data = panel().sort_values("time")
    notes = {f"note {letter}": np.random.default_rng(ord(letter)).choice(["u", "v"], len(data)) for letter in "abcdef"}
    data = pd.DataFrame(notes, data.index).join(data).assign(z=along(data, zero_phase))
    assert "per `sensor`" in check(data, entity=None).summary


def test_states_as_text():
    data, rng = panel(), np.random.default_rng(0)
    data["state"] = pd.Series(rng.choice(["idle", "run", "wash", "fault"], len(data))).mask(rng.random(len(data)) < 0.2)
    assert mechanisms(check(data.assign(z=along(data, lambda x: x.shift(-1), "state")))) == {"z": "lead"}
    assert mechanisms(check(data.assign(z=along(data, "bfill", "state")))) == {"z": "back_fill"}
    assert_clean(data.assign(z=along(data, "ffill", "state"), before=along(data, "shift", "state")))


@pytest.mark.parametrize("decimals", [1, 12])
def test_interpolation_in_place(decimals):
    data = panel()
    data["b"] = data.b.round(decimals).mask(np.repeat(np.random.default_rng(0).random(len(data) // 3) < 0.06, 3))
    filled = data.assign(b=along(data, lambda x: x.interpolate()), ewm=lambda data: data.b.ewm(span=5).mean())
    assert mechanisms(check(filled)) == {"b": "interpolation"}
    assert_clean(data.assign(b=along(data, "ffill")))


def test_straight_lines_that_need_no_later_row():
    data = panel(1, 2_000)
    held = data.a.where((data.index % 12 == 0) | (data.index > 700)).ffill()
    assert_clean(data.assign(held=held, ramp=held.rolling(4).mean(), total=held.cumsum(), hour=data.time.dt.hour / 7))


PER_DAY = {
    "the median of `b`": lambda day: day.transform("median"),
    "the last value of `b`": lambda day: day.transform("last"),
    "centred on the mean": lambda day: day.transform(lambda x: x - x.mean()),
    "centred on the median": lambda day: day.transform(lambda x: x - x.median()),
    "scaled by the maximum": lambda day: day.transform(lambda x: x / x.max()),
}


@pytest.mark.parametrize("words", PER_DAY)
def test_statistics_of_the_whole_day(words):
    data = panel()
    found = check(data.assign(z=PER_DAY[words](data.groupby(["sensor", data.time.dt.date]).b)))
    assert f"`z` is {words} per `sensor` and calendar day" in found.summary


def test_statistics_of_the_day_so_far():
    data = panel()
    day = data.groupby(["sensor", data.time.dt.date]).b
    less = day.transform(lambda x: x - x.expanding().mean())
    assert_clean(data.assign(less=less, share=data.b / day.cummax(), since=data.b / day.transform("first")))


@pytest.mark.parametrize("statistic", ["last", "mean", "max"])
def test_bars_labelled_by_their_start(statistic):
    data = panel(1, 1_000)

    def joined(label):
        bars = data.resample("6h", on="time", label=label).b.agg(statistic).rename("bar")
        return pd.merge_asof(data, bars.reset_index(), on="time")

    assert mechanisms(check(joined("left"))) == {"bar": "summary"}
    assert_clean(joined("right"))


def engines():
    data = panel(12, 300).assign(time=lambda data: data.groupby("sensor").cumcount() + 1)
    data = data[data.time < 150 + 11 * data.sensor.str[1:].astype(int)]
    return data.assign(split=np.where(data.sensor < "S009", "train", "test"))


@pytest.mark.parametrize(
    "scale", [lambda t: t / t.max(), lambda t: 1 - t / t.max(), lambda t: (t - t.mean()) / t.std()]
)
def test_the_share_of_life_used(scale):
    found = check(engines().assign(z=lambda data: along(data, scale, "time")), generalize_to="new_entities")
    assert (mechanisms(found), found.severity) == ({"z": "share_of_life"}, "error")


def test_look_ahead_within_one_side():
    data = engines()
    scores = data.assign(b=along(data, lambda x: (x - x.mean()) / x.std()), age=data.time / 300)
    assert_clean(scores, generalize_to="new_entities")
    assert mechanisms(check(scores)) == {"b": "entity_scaling"}
    for function in ("mean", zero_phase):
        leaky = data.assign(z=along(data, function))
        assert (check(leaky, generalize_to="new_entities").severity, check(leaky).severity) == ("warn", "error")
        assert check(leaky, generalize_to=None).severity == "error"


def test_an_encoding_fitted_on_train():
    data = panel(1, 2_000).assign(level=lambda data: (data.a * 2).round().astype(int))
    assert_clean(data.assign(z=data.level.map(data[data.split == "train"].groupby("level").y.mean())), entity=None)


def windowed(stride, numbered, **channels):
    """Each row with the last 24 readings of each channel."""
    data = panel(1, 3_000)
    cuts = {
        name: np.lib.stride_tricks.sliding_window_view(np.asarray(make(data), float), 24)[::stride]
        for name, make in channels.items()
    }
    rows = data[23::stride].reset_index(drop=True)
    if numbered:
        return rows.join([pd.DataFrame(cut).add_prefix(f"{name}_") for name, cut in cuts.items()])
    return rows.assign(X=list(np.stack(list(cuts.values()), axis=2)))


@pytest.mark.parametrize("numbered", [False, True])
def test_a_channel_that_is_a_centred_filter_of_another(numbered):
    raw = {"u": lambda data: data.a, "v": lambda data: data.b}
    found = check(windowed(12, numbered, **raw, w=lambda data: signal.savgol_filter(data.b, 7, 2)))
    assert (found.severity, list(mechanisms(found))) == ("error", ["w_23" if numbered else "X"])
    assert ("`w_0 … w_23`" if numbered else "`X[:, 2]`") in found.summary
    assert_clean(windowed(12, numbered, **raw, w=lambda data: data.b.rolling(5, 1).mean()))


def test_a_filter_within_each_window_only_warns():
    data = windowed(12, False, v=lambda data: data.b)
    data["X"] = [np.c_[window, signal.savgol_filter(window[:, 0], 7, 2)] for window in data.X]
    assert (check(data).status, check(data).severity) == ("leak", "warn")


@pytest.mark.parametrize("numbered", [False, True])
def test_a_window_that_holds_later_rows(numbered):
    assert_clean(windowed(1, numbered, v=lambda data: data.b, w=lambda data: data.y.shift()).dropna())
    assert check(windowed(1, numbered, v=lambda data: data.y.shift(-3))[:-3]).severity == "error"
    found = check(windowed(1, numbered, v=lambda data: data.b.shift(-12))[:-12])
    assert (found.status, found.severity) == ("leak", "warn")


def test_numbered_windows_with_a_gap_at_the_end():
    data = windowed(8, True, v=lambda data: data.b.mask(data.index >= 2_997))
    assert_clean(data.drop(columns="b"))


def test_a_clean_finding_says_what_it_cannot_show():
    assert "values alone cannot show" in check(panel()).summary
