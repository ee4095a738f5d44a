"""What the benchmarks share: recorded figures, reference data, saved runs and tables."""
