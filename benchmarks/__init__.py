"""Measurements of Flowtime, by subject. docs/benchmarks.md says how to run them."""
