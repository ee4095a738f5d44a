from flowtime_service.store.formats import VERSION
from tests.store.in_process import Api
from tests.store.stored_sample import FOLDER, POOL, TASKS, restore


def test_the_stored_sample_is_served_and_can_be_written_to(run, own_redis):
    restore(own_redis.client, FOLDER / f"format-{VERSION}.json")
    api = Api(own_redis.url, POOL)
    assert POOL in run(api.store.names())
    assert run(api.log.checkpoint())[0].number == 4

    listed = run(api.ok("GET", "/workflows"))["workflows"]
    assert [(w["id"], w["flowtime"]) for w in listed] == [("ended", 5), ("live", None)]
    assert run(api.ok("GET", "/workflows/ended"))["tasks"][0]["machine"] == "m"
    repeat = run(api.send("POST", "/workflows", {"id": "live", "tasks": TASKS}, key="submit", at=1))
    assert (
        repeat.json()["code"] == "idempotency_key_reused"
    )  # the key is known, and nothing is made

    (running,) = run(api.ok("GET", "/assignments"))["assignments"]
    finished = [{"type": "finished", "assignment": running["id"]}]
    (last,) = run(api.ok("POST", "/assignments", {"events": finished}, at=12))["assignments"]
    assert (last["task"], last["expected_finish"]) == ("b", 12 + (5 + 7) / 2)
    run(api.check_against_redis())
    run(api.store.close())
