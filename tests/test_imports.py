"""No module of the source imports itself through others, not even for type checking alone."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_imports_form_no_circle():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    packages = project["tool"]["importlinter"]["root_packages"]
    graph = grimp.build_graph(*packages, exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # A circle raises `CycleError`, which names its modules.
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("flowtime_core.state.pool") < order.index("flowtime_planner.policy")
