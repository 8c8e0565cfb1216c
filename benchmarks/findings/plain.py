"""Ridge and boosted trees on textbook order-flow inputs. They share no feature with the model."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

import ma_transformer as mt
from ma_transformer.data.schema import book_levels, time_ns
from ma_transformer.features.targets import make_labels

HORIZONS, _SPANS = (10, 50, 100), (4, 16, 64, 256)


def _signed_log(x: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(np.copysign(np.log1p(x.abs()), x))


def queue_growth(price: pd.DataFrame, size: pd.DataFrame) -> pd.DataFrame:
    "The size that joined each level of the bids since the tick before. For the asks, negate the prices."
    move = price.diff()
    return size.where(move >= 0, 0) - size.shift().where(move <= 0, 0)


def plain_inputs(ticks: pd.DataFrame, train: pd.Index) -> pd.DataFrame:
    "Each tick's book and flows, and moving averages of the flows. The rows `train` set the units."
    bid, ask, bid_size, ask_size = (
        pd.DataFrame({level: ticks[f"{name}_{level:02}"] for level in range(book_levels(ticks))})
        for name in ("bid_px", "ask_px", "bid_sz", "ask_sz")
    )
    spread, move = ask[[0]] - bid[[0]], (ask[[0]] + bid[[0]]).diff() / 2
    unit, lot = spread[0].loc[train].median() / 4, bid_size[0].loc[train].median() or 1.0
    microseconds = pd.DataFrame(time_ns(ticks), ticks.index).diff().clip(lower=0) / 1e3
    book = [bid_size / lot, ask_size / lot, spread / unit, -bid.diff(axis=1) / unit, ask.diff(axis=1) / unit]
    changes = [(queue_growth(bid, bid_size) - queue_growth(-ask, ask_size)) / lot, microseconds]
    changes += [bid[[0]].diff() / unit, ask[[0]].diff() / unit, move.abs() / unit]
    if "trade_sz" in ticks:
        changes.append((ticks["trade_sz"] * ticks["trade_side"]).to_frame() / lot)
    flows = pd.concat([*map(_signed_log, changes), (move / unit).clip(-20, 20)], axis=1, ignore_index=True)
    flows = flows.fillna(0)
    columns = [(bid_size - ask_size) / (bid_size + ask_size), *map(_signed_log, book), flows]
    columns += [flows.ewm(span=span).mean() for span in _SPANS]
    inputs = pd.concat(columns, axis=1, ignore_index=True).fillna(0)
    mean, deviation = inputs.loc[train].mean(), inputs.loc[train].std()
    return pd.DataFrame(((inputs - mean) / deviation).loc[:, deviation > 0], dtype=np.float32)


def plain_forecasts(ticks: pd.DataFrame) -> dict[str, pd.DataFrame]:
    "Each learner's forecast of the test part, up to a scale, which the IC ignores."
    train, valid, test = mt.split(ticks)
    inputs = plain_inputs(ticks, train.index)
    labels, unseen = [make_labels(part, HORIZONS) for part in (train, valid)], inputs.loc[test.index]
    ridge, trees = dict[str, NDArray[np.float64]](), dict[str, NDArray[np.float64]]()
    for name in labels[0]:
        y, y_valid = ((part[name].dropna() / labels[0][name].std()).clip(-5, 5) for part in labels)
        x, x_valid = inputs.loc[y.index], inputs.loc[y_valid.index]
        ridge[str(name)] = RidgeCV([1e1, 1e3, 1e4]).fit(x, y).predict(unseen)
        boosted = HistGradientBoostingRegressor(
            learning_rate=0.05,
            max_iter=400,
            min_samples_leaf=200,
            max_features=0.3,
            early_stopping=True,
            n_iter_no_change=20,
            random_state=0,
        )
        trees[str(name)] = boosted.fit(x, y, X_val=x_valid, y_val=y_valid).predict(unseen)
    return {"plain ridge": pd.DataFrame(ridge, test.index), "plain trees": pd.DataFrame(trees, test.index)}
