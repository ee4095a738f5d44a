"""Request bodies for the tests."""

import random


def body(load, root, children, **more):
    listed = [{"gflops": gflops, "link_mb_per_s": link} for gflops, link in children]
    return {"load_gb": load, "root_gflops": root, "children": listed, **more}


def random_bodies(count, seed):
    """Both orders, 0 to 25 children, and numbers inside and outside the network's ranges."""
    rng = random.Random(seed)
    return [
        body(
            rng.uniform(0.5, 120),
            rng.uniform(1, 15),
            [(rng.uniform(1, 15), rng.uniform(9, 150)) for _ in range(rng.randint(0, 25))],
            order=rng.choice(["optimal", "given"]),
            gflop_per_gb=rng.choice([100, 100, 3, 2500]),
        )
        for _ in range(count)
    ]
