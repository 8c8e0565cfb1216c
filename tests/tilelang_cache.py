"""Compiles many TileLang programs side by side, into the cache on disk where the tests then find them."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from ma_transformer.blocks.mhc.tilelang_ops import compiled


def _compile(*job):
    compiled(*job)  # which cannot be sent back


def fill_cache(plans, arch):
    "A program that fails to compile is left for its own test to report."
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for direction in ("backward", "forward"):
            for plan in plans:
                pool.submit(_compile, plan, direction, arch)
