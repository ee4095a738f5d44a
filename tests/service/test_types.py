"""The list of types, with what they request and use."""

import pytest

from tests.service.calls import problem_of

GIB = 2**30
HOUR = 3600


def run_for_an_hour(pool, *kinds):
    """Run tasks together. Each kind is a type, a count, a request and a use."""
    tasks, uses = [], {}
    for task_type, count, resources, used in kinds:
        for _ in range(count):
            uses[f"t{len(tasks)}"] = used
            tasks.append({"id": f"t{len(tasks)}", "type": task_type, "resources": resources})
    now = pool.get()["now"]
    pool.machine("m", speed=1, capacity={"cpu": 1000, "memory": "4Ti"})
    pool.submit(f"w{now:.0f}", tasks)
    ends = [
        {"type": "finished", "assignment": one["id"], "used": uses[one["task"]]}
        for one in pool.assign()
    ]
    pool.ask(at=now + HOUR, events=ends)


def hours(requested, booked, used):
    return {"requested": requested, "booked": booked, "used": used, "unused": booked - used}


@pytest.mark.parametrize("count", [3, 7])
def test_a_type_worked_by_hand_with_sizing_off(pool, count):
    assert pool.get("/types") == {"types": [], "next_cursor": None}
    used = {"cpu": 2, "memory": 5 * GIB}
    run_for_an_hour(pool, ("align", count, {"cpu": 8, "memory": "16Gi"}, used))
    assert pool.get("/types")["types"] == [
        {
            "type": "align",
            "runs": count,
            "kills": 0,
            "runtime": HOUR,
            "requested": {"cpu": 8, "memory": 16 * GIB},
            "used": used,
            "size": {"cpu": 2.2, "memory": 6 * GIB + 100 * 2**20},
            "core_hours": hours(8 * count, 8 * count, 2 * count),
            "memory_gib_hours": hours(16 * count, 16 * count, 5 * count),
        }
    ]


def test_only_what_is_known_is_shown(pool):
    both = {"cpu": 4, "memory": GIB}
    run_for_an_hour(
        pool,
        ("young", 2, both, {"cpu": 1}),
        ("cores-only", 3, both, {"cpu": 1}),
        ("greedy", 3, both, {"cpu": 9, "memory": 9 * GIB}),
        ("asks-nothing", 3, {}, {"memory": 7}),
        ("silent", 3, both, None),
        (None, 3, both, {"cpu": 1}),
    )
    listed = {one["type"]: one for one in pool.get("/types")["types"]}
    assert {name: (one["runs"], one["used"], one["size"]) for name, one in listed.items()} == {
        "young": (2, {"cpu": 1}, {}),
        "cores-only": (3, {"cpu": 1}, {"cpu": 1.1}),
        "greedy": (3, both, both),
        "asks-nothing": (3, {"memory": 7}, {}),
        "silent": (0, {}, {}),
        None: (3, {"cpu": 1}, {}),
    }
    assert (listed["silent"]["runtime"], listed[None]["runtime"]) == (HOUR, None)
    assert listed["cores-only"]["memory_gib_hours"] == hours(0, 0, 0)
    assert listed["greedy"]["core_hours"] == hours(12, 12, 12)


@pytest.mark.parametrize("limit", [1, 2, 5, 100])
def test_pages_give_each_request_of_each_type_once_and_the_most_wasteful_first(pool, limit):
    nothing = {"cpu": 0, "memory": 0}
    run_for_an_hour(
        pool,
        ("tie-b", 1, {"cpu": 1 / 3}, nothing),
        ("tie-a", 1, {"cpu": 1 / 3}, nothing),
        ("silent", 1, {"cpu": 50}, None),
        ("cores", 1, {"cpu": 3}, nothing),
        ("cores", 1, {"cpu": 5}, nothing),
        ("memory", 1, {"memory": "16Gi"}, nothing),
        ("many", 6, {"cpu": 1}, nothing),
    )
    pages = pool.pages("/types", "types", limit=limit)
    assert max(map(len, pages)) == min(limit, 7)
    order = [one["type"] for page in pages for one in page]
    assert order == ["many", "cores", "memory", "cores", "tie-a", "tie-b", "silent"]


def test_the_cursor_of_another_list_is_refused(pool):
    pool.machine("a", speed=1)
    pool.machine("b", speed=1)
    cursor = pool.get("/machines", limit=1)["next_cursor"]
    problem_of(pool.send("GET", "/types", cursor=cursor), 422, "invalid_cursor")
