"""Which policy places a pool's tasks."""

import logging

from flowtime_core.policy import Policy
from flowtime_core.pool import Pool
from flowtime_core.rules import RULES

log = logging.getLogger(__name__)


class Policies:
    """Until an actor is loaded `slack` stands in for it, and assignments then say `slack`."""

    def __init__(self) -> None:
        self._actor: Policy = RULES["slack"]

    def prepare(self) -> None:
        """Load and compile the shipped actor, so that no request has to wait for it."""
        try:
            from flowtime_model.actor import load_actor

            self._actor = load_actor(None)
        except Exception:
            log.exception("the shipped actor cannot be loaded, so `slack` stands in for it")

    def for_pool(self, pool: Pool) -> Policy:
        name = pool.settings.policy
        return self._actor if name == "actor" else RULES[name]
