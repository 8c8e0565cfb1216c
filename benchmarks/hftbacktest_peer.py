"""`mt.Quote`'s rules on hftbacktest 2.4: python hftbacktest_peer.py JOB.npz RESULT.npz

It runs in an environment of its own, and imports nothing of ours. `findings/quoter.py` writes the job.
"""

import sys
import time
from typing import Any

import hftbacktest as hft
import numpy as np
from numba import njit


@njit
def quote(market: Any, times: Any, wanted: Any, limit: float, fills: Any, best: Any) -> int:
    "Acts at each of `times`, where `wanted` says which sides to show. Returns the count of fills."
    numbers, sent, count = np.zeros(2, np.int64), 0, 0
    market.elapse(0)
    depth, orders = market.depth(0), market.orders(0)
    for step in range(len(times)):
        market.elapse(times[step] - market.current_timestamp)
        best[step, 0], best[step, 1] = depth.best_bid, depth.best_ask
        for side in range(2):
            sign, price = 1 - 2 * side, best[step, side]
            show = (
                wanted[step, side] and depth.best_bid < depth.best_ask and sign * market.position(0) < limit
            )
            order = orders.get(numbers[side])
            if order is not None:
                if order.status in (hft.NONE, hft.NEW):
                    if order.cancellable and not (
                        show and order.price_tick == round(price / depth.tick_size)
                    ):
                        market.cancel(0, numbers[side], False)
                    continue
                if order.status == hft.FILLED:
                    fills[count, 0], fills[count, 1] = order.exch_timestamp, sign
                    fills[count, 2] = order.exec_price_tick
                    count += 1
            sent += 1
            numbers[side] = sent if show else 0
            if show and side == 0:
                market.submit_buy_order(0, sent, price, 1.0, hft.GTX, hft.LIMIT, False)
            elif show:
                market.submit_sell_order(0, sent, price, 1.0, hft.GTX, hft.LIMIT, False)
        market.clear_inactive_orders(0)
    return count


def main(job_file: str, result_file: str) -> None:
    job = dict(np.load(job_file))
    events, times, latency = job["events"].view(hft.event_dtype), job["times"], int(job["latency"])
    fills, best, seconds = np.zeros((2 * len(times), 3), np.int64), np.zeros((len(times), 2)), []
    for steps in (10, *[len(times)] * int(job["repeats"])):  # the first run compiles
        asset = hft.BacktestAsset().data([events]).linear_asset(1.0).constant_order_latency(latency, latency)
        asset = asset.risk_adverse_queue_model().no_partial_fill_exchange().trading_value_fee_model(0.0, 0.0)
        market = hft.HashMapMarketDepthBacktest([asset.tick_size(float(job["tick_size"])).lot_size(1.0)])
        start = time.perf_counter()
        count = quote(market, times[:steps], job["wanted"], float(job["limit"]), fills, best)
        seconds.append(time.perf_counter() - start)
        market.close()
    np.savez(result_file, fills=fills[:count], best=best, seconds=np.median(seconds[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
