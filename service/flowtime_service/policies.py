"""Which policy places a pool's tasks. A new model is swapped in between two requests."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from flowtime_core.commands.policy import Policy
from flowtime_core.errors import FlowtimeError, NotFoundError
from flowtime_core.state.pool import Pool
from flowtime_core.storage.codec import UnreadableDataError
from flowtime_service.catalogue import SHIPPED
from flowtime_service.store.link import Link, UnavailableError
from flowtime_service.store.models import ModelStore

log = logging.getLogger(__name__)

# A pin applies at once. Redis is checked for a promotion only this often, to keep requests cheap.
_FRESH_SECONDS = 0.25


@dataclass
class _Serving:
    version: str
    policy: Policy | None  # None where it cannot be loaded
    pinned: str | None = None
    checked_at: float = -math.inf
    is_behind: bool = False

    @property
    def actor(self) -> Policy | None:
        return None if self.is_behind else self.policy


class Policies:
    """Where an actor cannot be loaded, or the gate found it behind, `slack` stands in for it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._rules: Mapping[str, Policy] = {}
        self._shipped: Policy | None = None
        # The key is the object, so that a pool that is deleted and made again starts afresh.
        self._serving: WeakKeyDictionary[Pool, _Serving] = WeakKeyDictionary()

    def prepare(self) -> None:
        """Compile the planner and load the shipped actor, so that no request has to wait."""
        import flowtime_planner.simulate.forecast  # noqa: F401
        from flowtime_planner.policy import RULES

        self._rules = RULES
        try:
            from flowtime_model.actor import load_actor

            self._shipped = load_actor(None)
            self._serving.clear()
        except Exception:
            log.exception("the shipped actor cannot be loaded, so `slack` stands in for it")

    async def for_pool(self, pool: Pool) -> Policy:
        if not self._rules:
            self.prepare()
        settings = pool.settings
        if settings.policy != "actor":
            return self._rules[settings.policy]
        serving = self._serving.get(pool)
        if (
            serving is None
            or serving.pinned != settings.pinned_model
            or time.monotonic() - serving.checked_at > _FRESH_SECONDS
        ):
            serving = await self._look_up(pool)
        return serving.actor or self._rules["slack"]

    def live_version(self, pool: Pool) -> str | None:
        """Name the model that decides, as of a few seconds ago, or None if a rule decides."""
        serving = self._serving.get(pool) or _Serving(SHIPPED, self._shipped)
        by_rule = pool.settings.policy != "actor" or serving.actor is None
        return None if by_rule else serving.version

    def look_again(self, pool: Pool) -> None:
        """Have the pool's next decision use whatever is active in Redis by then."""
        if serving := self._serving.get(pool):
            serving.checked_at = -math.inf

    async def _look_up(self, pool: Pool) -> _Serving:
        store, pinned = ModelStore(self._link, pool.name), pool.settings.pinned_model
        serving = self._serving.get(pool) or _Serving(SHIPPED, self._shipped)
        version, is_behind = (pinned, False) if pinned else await _active_in(store, serving)
        if version != serving.version:
            serving = _Serving(version, await self._load(store, pool.name, version))
        serving.pinned, serving.checked_at = pinned, time.monotonic()
        serving.is_behind = is_behind
        self._serving[pool] = serving
        return serving

    async def _load(self, store: ModelStore, pool: str, version: str) -> Policy | None:
        if version == SHIPPED:
            return self._shipped
        from flowtime_model.actor import actor_of
        from flowtime_model.model_file import decode_model

        fields = {"pool": pool, "version": version}
        try:
            if (weights := await store.weights(version)) is None:
                raise NotFoundError("it is not in Redis")
            actor = actor_of(decode_model(weights), version)
        except UnavailableError:
            raise
        except FlowtimeError as error:
            log.error(f"`slack` stands in for a model that cannot be loaded: {error}", extra=fields)
            return None
        log.info("a model went live", extra=fields)
        return actor


async def _active_in(store: ModelStore, otherwise: _Serving) -> tuple[str, bool]:
    try:
        catalogue = (await store.read()).catalogue
    except UnreadableDataError:  # the routes of the models tell of it, and tasks are still placed
        return otherwise.version, otherwise.is_behind
    return catalogue.active, catalogue.stand_in(None) is not None
