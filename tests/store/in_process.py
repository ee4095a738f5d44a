"""The service inside the test's own process, where its memory can be looked at."""

import httpx

from flowtime_core.state.invariants import validate
from flowtime_core.storage.codec import facts_of
from flowtime_service.app import create_app
from flowtime_service.service import Service
from flowtime_service.settings import ServerSettings
from flowtime_service.store.log import PoolLog
from flowtime_service.store.replica import Replica


class Api:
    def __init__(self, redis_url, pool, checkpoint_every=1000, **others):
        settings = ServerSettings(checkpoint_every=checkpoint_every, **others)
        self.service = Service(settings, redis_url)
        self.store, self.pool = self.service.store, pool
        self.log = PoolLog(self.store.link, pool)
        transport = httpx.ASGITransport(create_app(self.service))
        self.http = httpx.AsyncClient(transport=transport, base_url="http://in-process")

    async def send(self, method, path="", body=None, key=None, **query):
        headers = {} if key is None else {"Idempotency-Key": key}
        url = f"/v1/pools/{self.pool}{path}"
        return await self.http.request(method, url, json=body, params=query, headers=headers)

    async def ok(self, *arguments, **keywords):
        response = await self.send(*arguments, **keywords)
        assert response.is_success, response.text
        return response.json()

    async def check_against_redis(self):
        """The pool in memory is valid, and equal to the one that a new process would read."""

        async def in_memory(turn):
            return turn.pool

        cached, fresh = await self.store.read(self.pool, in_memory), Replica(self.log)
        await fresh.catch_up()
        validate(cached)
        validate(fresh.pool)
        assert facts_of(cached) == facts_of(fresh.pool)
