"""Turns what a job asks for into what can be booked on the workers that there are."""

from collections.abc import Mapping, Sequence

Amounts = Mapping[str, float]

_SCALED = ("cpu", "memory")


def fit(request: Amounts, capacities: Sequence[Amounts]) -> dict[str, float]:
    """Scale cores and memory down to the best worker's, as Snakemake does with `--cores`.

    Another resource is booked only if some worker declares it, since most of a Snakefile's are
    meant for Snakemake itself or for another executor. Dask's `GPU` is Snakemake's `gpu`.
    """
    declared = {name.casefold(): name for capacity in capacities for name in capacity}
    others = {
        declared[name.casefold()]: amount
        for name, amount in request.items()
        if amount and name.casefold() in declared and name.casefold() not in _SCALED
    }
    choices = [
        (min(request["memory"], capacity["memory"]), min(request["cpu"], capacity["cpu"]))
        for capacity in capacities
        if all(capacity.get(name, 0) >= amount for name, amount in others.items())
    ]
    memory, cpu = max(choices, default=(request["memory"], request["cpu"]))
    return {"cpu": cpu, "memory": memory, **others}


def special(booking: Amounts) -> frozenset[str]:
    """The names of the resources that not every worker need have."""
    return frozenset(booking).difference(_SCALED)
