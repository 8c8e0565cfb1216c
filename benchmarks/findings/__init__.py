"""Whole models measured on real ticks and over long runs. Each module's `FINDINGS` names their jobs."""

import importlib
import pkgutil

from .job import Job


def all_findings() -> dict[str, list[Job]]:
    "The jobs of every finding, by its name."
    findings: dict[str, list[Job]] = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        own = getattr(importlib.import_module(module.name), "FINDINGS", {})
        if taken := findings.keys() & own.keys():
            raise ValueError(f"{module.name}: there is already a finding called {min(taken)}")
        findings |= own
    return findings
