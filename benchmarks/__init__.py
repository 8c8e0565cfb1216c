"""The commands that measure what the docs report, and their stored results. Not part of the package."""
