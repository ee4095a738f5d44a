"""Workflows and arrivals made from a seed, for training, the demo and the tests."""

from flowtime_simulator.generator.arrivals import generate_trace, poisson_arrivals
from flowtime_simulator.generator.workflows import (
    SHAPES,
    SIZES,
    generate_workflow,
    generate_workflows,
)

__all__ = [
    "SHAPES",
    "SIZES",
    "generate_trace",
    "generate_workflow",
    "generate_workflows",
    "poisson_arrivals",
]
