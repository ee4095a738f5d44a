"""What runs when a pod of an Argo workflow fails, and how the workflow ends."""

import pytest

from flowtime_formats.workflows.argo.expansion import read_argo
from tests.core.test_conditions import pool_of, work_through
from tests.formats.test_argo import call, dag, graph, workflow

GO_ON = {"continueOn": {"failed": True}}
PAIR = {"name": "pair", "steps": [[call("x")], [call("y")]]}
RELEASE = dag(call("go"), call("check", depends="go"), call("undo", depends="go.Failed"))
ALWAYS = "a.Succeeded || a.Failed || a.Errored || a.Skipped || a.Omitted"
OTHERS = [
    PAIR,
    {"name": "release", **RELEASE},
    {"name": "recover", **dag(call("go"), call("undo", depends="go.Failed"))},
    {"name": "always", **dag(call("z"), call("a", depends="z"), call("b", depends=ALWAYS))},
]


def steps(*calls):
    return {"steps": [[one] for one in calls]}


def read(main, **spec):
    document = workflow(main, *OTHERS, retryStrategy={"limit": 0}, **spec)
    graph(document)
    return read_argo(document)


def chain(middle):
    return dag(call("a"), middle | {"depends": "a"}, call("c", dependencies=["b"]))


@pytest.mark.parametrize(
    ("main", "spec", "failing", "ran", "state"),
    [
        (RELEASE, {}, "", "go check", "finished"),
        (RELEASE, {}, "go", "go undo", "failed"),
        (OTHERS[2], {}, "go", "go undo", "finished"),
        (RELEASE, {"onExit": "pod"}, "", "go check onExit", "finished"),
        (RELEASE, {"onExit": "pod"}, "check", "go check onExit", "failed"),
        (RELEASE, {"onExit": "pod"}, "onExit", "go check onExit", "failed"),
        (RELEASE, {"hooks": {"exit": {"template": "pod"}}}, "go", "go undo onExit", "failed"),
        (PAIR, {"onExit": "pair"}, "[0].x", "[0].x onExit[0].x onExit[1].y", "failed"),
        (chain(call("b", **GO_ON)), {}, "b", "a b c", "finished"),
        (chain(call("b", **GO_ON)), {"onExit": "pod"}, "b", "a b c onExit", "finished"),
        (chain(call("b", **GO_ON)), {}, "a", "a", "failed"),
        (chain(call("b", "pair", **GO_ON)), {}, "b[0].x", "a b[0].x c", "finished"),
        (chain(call("b", "pair", **GO_ON)), {}, "a", "a", "failed"),
        (chain(call("b", "wait", **GO_ON)), {}, "a", "a", "failed"),
        (chain(call("b", withItems=[1, 2], **GO_ON)), {}, "b(0)", "a b(0) b(1) c", "finished"),
        (dag(call("a", **GO_ON)), {}, "a", "a", "finished"),
        (dag(call("a", **GO_ON), call("b", depends="a.Succeeded")), {}, "a", "a", "failed"),
        (steps(call("a", **GO_ON), call("b")), {}, "[0].a", "[0].a [1].b", "finished"),
        (steps(call("a"), call("b", **GO_ON), call("c")), {}, "[0].a", "[0].a", "failed"),
        (chain(call("b", "release")), {}, "", "a b.go b.check c", "finished"),
        (chain(call("b", "release")), {}, "b.go", "a b.go b.undo", "failed"),
        (chain(call("b", "always")), {}, "a", "a", "failed"),
        (chain(call("b", "always")), {}, "b.z", "a b.z b.b c", "finished"),
        (chain(call("b", onExit="pod")), {}, "b.onExit", "a b b.onExit c", "finished"),
        (chain(call("b", onExit="pod")), {}, "b", "a b b.onExit", "failed"),
        (chain(call("b", onExit="pod")), {}, "a", "a", "failed"),
        (dag(call("a", onExit="pod")), {}, "a", "a a.onExit", "failed"),
    ],
)
def test_a_workflow_runs_as_in_argo(main, spec, failing, ran, state):
    file, driver = read(main | {"name": "main"}, **spec), pool_of()
    assert not file.paused
    submitted = driver.submit(file.spec)
    assert work_through(driver, failing.split()) == ran.split()
    assert submitted.state == state


PARENTS = [
    call("a"),
    call("b", depends="a"),
    call("loop", withItems=[1, 2]),
    call("pair", "pair"),
    call("maybe", when="x == y"),
]


@pytest.mark.parametrize(
    ("depends", "after"),
    [
        ("a && b.Succeeded && maybe", {}),
        ("a.Failed || a.Errored", {"a": "failed"}),
        ("!a.Succeeded && b", {"a": "failed"}),
        ("a || a.Failed", {"a": "ended"}),
        ("b.Succeeded || b.Failed", {"b": "ran"}),
        ("b || b.Failed || b.Omitted", {"b": "ended"}),
        (
            "!(a.Succeeded || loop.AnySucceeded)",
            dict.fromkeys(["a", "loop(0)", "loop(1)"], "failed"),
        ),
    ],
)
def test_a_depends_that_after_can_say(depends, after):
    file = read(dag(*PARENTS, call("z", depends=depends)))
    assert (file.spec.task_specs()[-1].after or {}, file.paused) == (after, ("maybe",))


@pytest.mark.parametrize(
    "depends",
    [
        *("a || b", "a.Failed || b.Failed", "a.Errored", "b.Omitted", "!b.Succeeded"),
        *("loop.Failed", "loop.AnySucceeded", "pair.Failed", "maybe.Succeeded", "maybe.Skipped"),
    ],
)
def test_any_other_depends_is_paused(depends):
    file = read(dag(*PARENTS, call("z", "pair", depends=depends)))
    assert set(file.paused) == {"maybe", "z[0].x", "z[1].y"}


def test_a_pause_reaches_the_pods_that_it_concerns():
    assert read(steps(call("a", "wait", when="x"), call("b"))).paused == ()
    assert read(chain(call("b", "recover"))).paused == ("c",)
    gated = dag(call("a"), call("w", "wait", depends="a.Errored"), call("b", depends="w"))
    assert read(gated).paused == ("b",)
    hook = {"exit": {"template": "pod", "expression": "false"}}
    assert read(dag(call("a", hooks=hook))).paused == ("a.onExit",)
