"""Adam over a module, with a state that can be stored as plain arrays."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from flowtime_model.training.learner import State
from flowtime_planner.tables.rows import Ints

_MAX_GRADIENT_NORM = 1.0
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class GradientControl:
    """Refuses a gradient above a fixed limit, or one that stands out from the last epoch's."""

    def __init__(self, fixed_limit: float) -> None:
        self.moving_limit = math.inf
        self._fixed_limit = fixed_limit
        self._norms: list[float] = []
        self._any_passed = False

    def passes(self, norm: float) -> bool:
        self._norms.append(norm)
        passed = norm <= min(self._fixed_limit, self.moving_limit)
        self._any_passed |= passed
        return passed

    def end_epoch(self) -> None:
        """After an epoch in which nothing passed, only the fixed limit holds."""
        finite = [norm for norm in self._norms if math.isfinite(norm)]
        self.moving_limit = (
            float(np.mean(finite) + np.std(finite)) if self._any_passed else math.inf
        )
        self._norms, self._any_passed = [], False


class Optimiser:
    """Adam for one module. Its state includes the weights, and every key starts with `name`."""

    def __init__(self, name: str, module: nn.Module, learning_rate: float) -> None:
        self._parameters = {f"{name}.{key}": value for key, value in module.named_parameters()}
        self._adam = torch.optim.Adam(self._parameters.values(), learning_rate, foreach=True)

    def slow_to(self, share: float) -> None:
        """Set the learning rate to this share of its first value."""
        self._adam.param_groups[0]["lr"] = share * self._adam.defaults["lr"]

    def descend(self, loss: Tensor, control: GradientControl | None = None) -> bool:
        """Take a step, unless `control` refuses the gradient. Return whether it was taken."""
        self._adam.zero_grad()
        loss.backward()
        parameters = [one for one in self._parameters.values() if one.grad is not None]
        norms = (float(one.grad.norm()) for one in parameters if one.grad is not None)
        if control and not control.passes(float(np.mean(list(norms)))):
            return False
        if not nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM, foreach=True).isfinite():
            return False
        self._adam.step()
        return True

    def state(self) -> State:
        tensors: dict[str, Tensor] = dict(self._parameters)
        for key, parameter in self._parameters.items():
            moments = self._adam.state.get(parameter, {})
            tensors |= {f"{key}:{moment}": value for moment, value in moments.items()}
        return {key: tensor.detach().numpy().copy() for key, tensor in tensors.items()}

    @torch.no_grad()
    def restore(self, state: State) -> None:
        for key, parameter in self._parameters.items():
            parameter.copy_(torch.tensor(state[key]))
            if f"{key}:step" in state:
                moments = {moment: torch.tensor(state[f"{key}:{moment}"]) for moment in _MOMENTS}
                self._adam.state[parameter] = moments


def minibatches(count: int, size: int, rng: np.random.Generator) -> Iterator[Ints]:
    """One epoch's indexes, shuffled, in batches of about `size`."""
    yield from np.array_split(rng.permutation(count), max(1, round(count / size)))
