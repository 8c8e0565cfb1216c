"""python benchmarks/stream_soak.py [TICKS]: the default model's stream over a long run.

First, its distance from batch over a million simulated ticks in four sessions. Then the resident memory of
this process (Linux only) while one session takes TICKS ticks from Python, by default ten million.
"""

import itertools
import os
import sys
from pathlib import Path

import numpy as np

import ma_transformer as mt

model = mt.fit(mt.simulate_ticks(30_000, seed=1), mt.simulate_ticks(5000, seed=2), epochs=2, device="cpu")
ticks, stream = mt.simulate_ticks(1_000_000, sessions=4), model.stream()
batch = model.predict(ticks)
gaps = ((stream.replay(ticks) - batch).abs() / batch.std()).max(axis=1).to_numpy()
print("Largest difference from batch, in standard deviations, for each tenth of a session:")
print(*(f"{gap:.1e}" for gap in gaps.reshape(4, 10, -1).max(axis=(0, 2))))

total = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
rows = itertools.cycle(list(ticks[stream.columns][:50_000].to_numpy(np.float64).copy(order="C")))
stream.reset()
for tenth in range(10):
    for tick in range(tenth * total // 10, (tenth + 1) * total // 10):
        stream.push(tick * 10**6, next(rows))
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    print(f"{stream.ticks:>12,} ticks: {resident / 1e3:,.0f} kB resident, {stream.nbytes:,} bytes of state")
