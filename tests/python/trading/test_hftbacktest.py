"The export, replayed by a plain book. `benchmarks/` has the check against hftbacktest itself."

import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt

DEPTH, TRADE, SELL, BUY, BOTH = 1, 2, 1 << 28, 1 << 29, 3 << 30  # from hftbacktest.types
TICKS = mt.simulate_ticks(1500, sessions=2, levels=3)


def books(events):
    "The whole book after each stamp. It is never crossed on the way."
    book, found = {BUY: {}, SELL: {}}, {}
    for event in events[events["ev"] & 0xFF == DEPTH]:
        side = book[int(event["ev"]) & (BUY | SELL)]
        side[event["px"]] = event["qty"]
        if not event["qty"]:
            del side[event["px"]]
        assert max(book[BUY], default=0) < min(book[SELL], default=np.inf)
        found[event["local_ts"]] = [dict(book[BUY]), dict(book[SELL])]
    return pd.Series(found)


def test_the_events_rebuild_every_sound_book_and_keep_every_trade():
    ticks = TICKS.copy()
    ticks.loc[[100, 700], "bid_px_00"] = 0, 500
    events, sound = mt.to_hftbacktest(ticks), TICKS.drop([100, 700])
    assert events.dtype.itemsize == 64 and (events["ev"] & BOTH == BOTH).all()
    rebuilt = books(events).reindex(sound["time"].astype("int64"), method="ffill")
    for (_, row), found in zip(sound.iterrows(), rebuilt, strict=True):
        sides = [{row[f"{s}_px_0{n}"]: row[f"{s}_sz_0{n}"] for n in range(3)} for s in ("bid", "ask")]
        assert found == sides
    trades, traded = events[events["ev"] & 0xFF == TRADE], sound[sound["trade_sz"] > 0]
    assert trades["px"].tolist() == traded["trade_px"].tolist()
    assert np.where(trades["ev"] & BUY, 1, -1).tolist() == traded["trade_side"].tolist()


def test_a_trade_without_a_side_gets_that_of_the_quote_that_it_met():
    session = TICKS[1:700]
    events = mt.to_hftbacktest(session.assign(trade_side=0))
    assert (events[6:] == mt.to_hftbacktest(session)[6:]).all()


def test_each_refusal_has_a_remedy_that_works():
    two = mt.simulate_ticks(100, symbols=2)
    bare = TICKS.filter(regex="time|session|symbol|_00").assign(bid_sz_00=np.nan, ask_sz_00=np.nan)
    for ticks in (two, bare):
        with pytest.raises(ValueError, match="as in ticks") as error:
            mt.to_hftbacktest(ticks)
        assert len(mt.to_hftbacktest(eval(str(error.value).split("as in ")[1], {"ticks": ticks})))
    with pytest.raises(ValueError, match="row 750 goes back"):
        mt.to_hftbacktest(pd.concat([TICKS[750:], TICKS[:750]]))
