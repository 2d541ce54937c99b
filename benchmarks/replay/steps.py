"""Steps that leak, each with an honest twin. A step takes the rows and whether to leak."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import interpolate, linalg, ndimage, signal
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, StandardScaler

CHANNELS = ["a", "b", "c"]
HISTORY = 32


def sides(rows):
    """By shares of the units where there are many, or else of the times. They move when rows come or go."""
    share = rows["unit" if rows["unit"].nunique() > 5 else "time"].rank(method="dense", pct=True)
    return pd.Series(np.select([share <= 0.6, share <= 0.8], ["train", "validation"], "test"), rows.index)


def pool(rows, leaks):
    return rows if leaks else rows[sides(rows) == "train"]


def per_unit(leaky, honest):
    """A step that replaces the channel `a` of each unit."""

    def step(rows, leaks):
        change = leaky if leaks else honest
        return rows.assign(a=rows.groupby("unit")["a"].transform(lambda x: np.asarray(change(x), float)))

    return step


def whole_or_trailing(transform):
    """The honest twin transforms the last few readings anew at every fourth one, and holds the result."""

    def trailing(values):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, (HISTORY - 1, 0), "edge"), HISTORY)
        return np.repeat([transform(window)[-1] for window in windows[::4]], 4)[: len(values)]

    return per_unit(lambda x: transform(np.pad(x, (0, HISTORY), "edge"))[: len(x)], trailing)


def haar_denoised(values):
    coarse, details = np.pad(values, (0, -len(values) % 8), "edge"), []
    for _ in range(3):
        details.append((coarse[::2] - coarse[1::2]) / 2)
        coarse = (coarse[::2] + coarse[1::2]) / 2
    limit = np.median(np.abs(details[0]))
    for detail in reversed(details):
        shrunk = np.sign(detail) * np.maximum(np.abs(detail) - limit, 0)
        coarse = np.column_stack([coarse + shrunk, coarse - shrunk]).ravel()
    return coarse[: len(values)]


def without_first_mode(values):
    """One sifting of empirical mode decomposition: the mean of the two envelopes."""
    at = np.arange(len(values))
    knots = (np.r_[0, signal.argrelmax(sign * values)[0], len(values) - 1] for sign in (1, -1))
    return sum(interpolate.CubicSpline(each, values[each])(at) for each in knots) / 2


def slow_modes(values):
    """The Wiener filters of variational mode decomposition, at fixed centres."""
    spectrum = np.fft.rfft(np.r_[values, values[::-1]])
    gains = 1 / (1 + 2000 * (np.linspace(0, 0.5, len(spectrum)) - np.array([[0], [0.04], [0.15], [0.35]])) ** 2)
    return np.fft.irfft(spectrum * gains[:2].sum(0) / gains.sum(0))[: len(values)]


def low_passed(values):
    spectrum = np.fft.rfft(values)
    return np.fft.irfft(spectrum * (np.fft.rfftfreq(len(values)) < 0.1), len(values))


def spline_smoothed(values):
    at = np.arange(len(values), dtype=float)
    return interpolate.LSQUnivariateSpline(at, values, at[8:-8:8])(at)


def despiked(values, center):
    middle = values.rolling(7, center=center, min_periods=1).median()
    spread = (values - middle).abs().rolling(7, center=center, min_periods=1).median()
    return values.mask((values - middle).abs() > 3 * spread, middle)


def spline_filled(values):
    known = np.flatnonzero(values.notna())
    return interpolate.CubicSpline(known, values.iloc[known])(np.arange(len(values))) if len(known) > 1 else values


def fitted(make):
    def step(rows, leaks):
        learnt = make().fit(pool(rows, leaks)[CHANNELS])
        return rows.assign(**dict(zip(CHANNELS, learnt.transform(rows[CHANNELS]).T, strict=True)))

    return step


def clipped(rows, leaks):
    low, high = (pool(rows, leaks)[CHANNELS].quantile(share) for share in (0.02, 0.98))
    return rows.assign(**rows[CHANNELS].clip(low, high, axis=1))


def outliers_dropped(rows, leaks):
    """The honest twin judges each reading by those of its unit up to then."""
    known = rows["a"] if leaks else rows.groupby("unit")["a"].expanding()
    middle, spread = (each if leaks else each.droplevel(0).sort_index() for each in (known.mean(), known.std()))
    return rows[~((rows["a"] - middle).abs() > 2 * spread)]


def selected(rows, leaks):
    lags = {f"{name}_{lag}": rows.groupby("unit")[name].diff(lag).fillna(0) for name in CHANNELS for lag in (1, 3, 9)}
    known = pool(rows := rows.assign(**lags), leaks)
    best = SelectKBest(f_regression, k=4).fit(known[list(lags)], known["y"]).get_feature_names_out()
    return rows.drop(columns=[name for name in lags if name not in best])


def spatially_filtered(rows, leaks):
    """Common spatial patterns of the rows with a high and with a low label."""
    known = pool(rows, leaks)
    is_high = known["y"].rank(method="first", pct=True) > 0.5
    high, low = (known.loc[each, CHANNELS].cov().to_numpy() + 1e-6 * np.eye(3) for each in (is_high, ~is_high))
    filters = linalg.eigh(high, high + low)[1]
    return rows.assign(**dict(zip(CHANNELS, (rows[CHANNELS].to_numpy() @ filters).T, strict=True)))


def target_encoded(rows, leaks):
    """By the place in a cycle of 24 readings, which recurs however short the recording is."""
    phase = rows.groupby("unit").cumcount() % 24
    return rows.assign(usual=phase.map(pool(rows, leaks)["y"].groupby(phase).mean()).fillna(0))


def period(rows, steps):
    return steps * rows.groupby("unit")["time"].diff().median()


def resampled(rows, leaks):
    edge = "left" if leaks else "right"
    bins = rows.set_index("time").groupby("unit")[[*CHANNELS, "y"]].resample(period(rows, 3), label=edge, closed=edge)
    return bins.mean().dropna().reset_index()


def joined(direction):
    def step(rows, leaks):
        ordered = rows.sort_values("time", kind="stable")
        slow = ordered.loc[ordered.groupby("unit").cumcount() % 10 == 0, ["time", "unit", "b"]]
        way = direction if leaks else "backward"
        return pd.merge_asof(ordered, slow, on="time", by="unit", direction=way, suffixes=("", "_slow"))

    return step


def against_period(rows, leaks):
    groups = rows.groupby(["unit", rows["time"].dt.floor(period(rows, 24))])["a"]
    return rows.assign(a=rows["a"] - (groups.transform("mean") if leaks else groups.transform("first")))


def share_of_life(rows, leaks):
    age = rows.groupby("unit").cumcount()
    return rows.assign(age=age / rows.groupby("unit")["a"].transform("size") if leaks else age / 100)


def recent_labels(rows, leaks):
    # Where a time is repeated, the row before holds the same label.
    rows = rows.drop_duplicates(["unit", "time"])
    labels = rows.groupby("unit")["y"].shift(0 if leaks else 1)
    return rows.assign(recent=labels.groupby(rows["unit"]).transform(lambda y: y.rolling(4, min_periods=1).mean()))


def examples(split, side):
    rows = split[split["split"] == side]
    return rows[CHANNELS], rows["y"]


def stopped_early(split, leaks):
    inputs, labels = examples(split, "test" if leaks else "validation")
    model = HistGradientBoostingRegressor(max_iter=20, early_stopping=True, n_iter_no_change=2, random_state=0)
    return model.fit(*examples(split, "train"), X_val=inputs, y_val=labels)


def best_of_several(split, leaks):
    models = [Ridge(10.0**power).fit(*examples(split, "train")) for power in range(-1, 10, 2)]
    return max(models, key=lambda model: model.score(*examples(split, "test" if leaks else "validation")))


def alarm_level(split, leaks):
    model = RandomForestRegressor(5, max_depth=4, random_state=0).fit(*examples(split, "train"))
    inputs, labels = examples(split, "test" if leaks else "validation")
    return model, float(np.quantile(np.abs(model.predict(inputs) - labels), 0.95))


BUTTERWORTH = signal.butter(2, 0.2)
# These get the readings with their gaps.
FILLS = {
    "interpolation": per_unit(pd.Series.interpolate, pd.Series.ffill),
    "back-fill": per_unit(pd.Series.bfill, pd.Series.ffill),
    "spline through gaps": per_unit(spline_filled, pd.Series.ffill),
    "KNN imputation": fitted(KNNImputer),
    "median imputation": fitted(partial(SimpleImputer, strategy="median")),
}
CLEANING = {
    "wavelet denoising": whole_or_trailing(haar_denoised),
    "empirical modes": whole_or_trailing(without_first_mode),
    "variational modes": whole_or_trailing(slow_modes),
    "FFT filter": whole_or_trailing(low_passed),
    "smoothing spline": whole_or_trailing(spline_smoothed),
    "Hilbert envelope": whole_or_trailing(lambda x: np.abs(signal.hilbert(x))),
    "detrending": whole_or_trailing(lambda x: x - np.polyval(np.polyfit(at := np.arange(len(x)), x, 1), at)),
    "zero-phase filter": per_unit(
        lambda x: signal.filtfilt(*BUTTERWORTH, x, padlen=0), lambda x: signal.lfilter(*BUTTERWORTH, x)
    ),
    "Gaussian filter": per_unit(
        lambda x: ndimage.gaussian_filter1d(x.to_numpy(), 2), lambda x: signal.fftconvolve(x, [0.5, 0.3, 0.2])[: len(x)]
    ),
    "Savitzky-Golay filter": per_unit(
        lambda x: signal.savgol_filter(x, 9, 2, mode="nearest"),
        lambda x: signal.lfilter(signal.savgol_coeffs(9, 2, pos=8), 1, x),
    ),
    "spike removal": per_unit(partial(despiked, center=True), partial(despiked, center=False)),
    "clipping by quantiles": clipped,
    "outliers dropped": outliers_dropped,
    "left-labelled resampling": resampled,
    "scaling by unit": per_unit(lambda x: x - x.mean(), lambda x: x - x.expanding().mean()),
}
FEATURES = {
    "standard scaling": fitted(StandardScaler),
    "min-max scaling": fitted(MinMaxScaler),
    "quantile scaling": fitted(partial(QuantileTransformer, n_quantiles=50, subsample=None)),
    "principal components": fitted(PCA),
    "feature selection": selected,
    "spatial filters": spatially_filtered,
    "target encoding": target_encoded,
    "nearest join": joined("nearest"),
    "forward join": joined("forward"),
    "less the period's mean": against_period,
    "share of life": share_of_life,
    "own target": recent_labels,
}
MODELS = {"early stopping": stopped_early, "model selection": best_of_several, "threshold": alarm_level}
