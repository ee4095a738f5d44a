"""The 16 numbers that describe a tree of any size to the network."""

import numpy as np

from flowtime_dlt.trees import Floats, Trees

FEATURES = (
    "children",
    "load_gb",
    "root_gflops",
    "gflops_mean",
    "gflops_std",
    "gflops_min",
    "gflops_max",
    "link_mean",
    "link_std",
    "link_min",
    "link_max",
    "gflops_per_link",
    "gflops_variation",
    "link_variation",
    "gflops_max_over_min",
    "link_max_over_min",
)


def features_of(trees: Trees) -> Floats:
    """One row for each tree, in the order of FEATURES. The trees must have children."""
    both = np.stack([trees.gflops, trees.links])
    mean, std, low, high = both.mean(axis=2), both.std(axis=2), both.min(axis=2), both.max(axis=2)
    columns = [
        np.full_like(trees.load_gb, trees.children),
        trees.load_gb,
        trees.root_gflops,
        *(mean[0], std[0], low[0], high[0]),
        *(mean[1], std[1], low[1], high[1]),
        mean[0] / mean[1],
        *(std / mean),
        *(high / low),
    ]
    return np.array(columns).T


def column(features: Floats, name: str) -> Floats:
    return features[:, FEATURES.index(name)]
