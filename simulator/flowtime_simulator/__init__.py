"""Workloads, traces, simulation and replay. Use it through the command line."""
