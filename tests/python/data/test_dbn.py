"Databento's other schemas, encoded by its own library."

import databento_dbn as dbn
import numpy as np
import pandas as pd
import pytest

import ma_transformer as mt

NOON = pd.Timestamp("2024-01-31 12:00Z")
HEADER = {"publisher_id": 1, "instrument_id": 42, "ts_event": NOON.value - 9, "ts_recv": NOON.value}
SALE = {"price": 50_030_000_000, "size": 60, "side": dbn.Side.BID}
BOOK = {"bid_px": 50_010_000_000, "ask_px": dbn.UNDEF_PRICE, "bid_sz": 300, "ask_sz": 0}
NO_SALE = {"ts_event": dbn.UNDEF_TIMESTAMP, "price": dbn.UNDEF_PRICE, "size": 0, "side": dbn.Side.NONE}
TRADE = HEADER | SALE | {"action": dbn.Action.TRADE}
RECORDS = {
    "bbo-1s": dbn.BBOMsg(rtype=0xC3, **HEADER | NO_SALE, levels=dbn.BidAskPair(**BOOK)),
    "cbbo-1m": dbn.CBBOMsg(rtype=0xC1, **HEADER | SALE, levels=dbn.ConsolidatedBidAskPair(**BOOK)),
    "cmbp-1": dbn.CMBP1Msg(rtype=0xB1, **TRADE, levels=dbn.ConsolidatedBidAskPair(**BOOK)),
    "tbbo": dbn.MBP1Msg(**TRADE, depth=0, levels=dbn.BidAskPair(**BOOK)),
}


def encoded(schema, *records):
    metadata = dbn.Metadata(
        "XNAS.ITCH", NOON.value, dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema(schema)
    )
    return b"".join(map(bytes, (metadata, *records)))


@pytest.mark.parametrize("schema", RECORDS)
def test_a_schema_reads_the_same_from_dbn_and_from_each_kind_of_csv(schema, tmp_path):
    (path := tmp_path / "ticks").write_bytes(content := encoded(schema, RECORDS[schema]))
    ticks = mt.read_ticks(path)
    assert ticks["time"].tolist() == [NOON] and ticks["symbol"].tolist() == ["42"]
    np.testing.assert_array_equal(ticks.filter(like="_00").iloc[0], [50.01, np.nan, 300, 0])
    assert ticks.filter(like="trade_").iloc[0].tolist() == ([] if "-1" in schema[:-1] else [50.03, 60, 1])
    for pretty in (True, False):
        with path.open("wb") as file:
            options = {"pretty_px": pretty, "pretty_ts": pretty, "map_symbols": False}
            coder = dbn.Transcoder(file, dbn.Encoding.CSV, dbn.Compression.NONE, **options)
            coder.write(content)
            coder.flush()
        pd.testing.assert_frame_equal(mt.read_ticks(path), ticks, check_exact=True)


def test_a_schema_without_ticks_is_named(tmp_path):
    (tmp_path / "ticks").write_bytes(encoded("statistics"))
    with pytest.raises(ValueError, match="statistics schema"):
        mt.read_ticks(tmp_path)
