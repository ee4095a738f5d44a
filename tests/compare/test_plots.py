import matplotlib
import pytest

from flowtime_model.model_file import Model, fresh_weights, write_model
from flowtime_simulator import plots
from flowtime_simulator.results import Span
from tests.shared_data import ROOT


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved, by its file's name."""
    saved, save = {}, plots.save

    def keep(figure, path):
        saved[path.name] = figure
        save(figure, path)

    monkeypatch.setattr(plots, "save", keep)
    return saved


def test_the_curves_show_the_tables_figures(flowtime, figures, tmp_path):
    generated = ("--count", 4, "--traces", 2, "--load", 0.9, "--load", 0.2, "--policy", "est")
    run = flowtime("compare", *generated, "--json", "--plot", tmp_path / "load.png")
    cases = sorted(run.json["cases"], key=lambda case: case["load"])
    means, gaps = figures["load.png"].axes
    est, slack, bound = (line.get_xydata().tolist() for line in means.lines)
    assert est == [[case["load"], case["policies"]["est"]["mean_flowtime"]] for case in cases]
    assert slack == [[case["load"], case["policies"]["slack"]["mean_flowtime"]] for case in cases]
    assert bound == [[case["load"], case["lower_bound"]] for case in cases]
    shares = [case["policies"]["est"]["gap"] or 0 for case in cases]
    assert list(gaps.containers[0].lines[0].get_ydata()) == shares
    assert (tmp_path / "load.png").read_bytes().startswith(b"\x89PNG")


def test_the_gantt_chart_has_every_task_and_names_stay_text(
    flowtime, figures, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    name, examples = r"_$\oops$", ROOT / "examples"
    write_model(tmp_path / name, Model(fresh_weights(0)))
    source = (examples / "trace.csv", "--fleet", examples / "fleet.csv", "--policy", "slack")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        flowtime("compare", *source, "--model", name, "--gantt", "g.svg", "--plot", "p.svg")
    assert name in (tmp_path / "g.svg").read_text()
    assert name in (tmp_path / "p.svg").read_text()

    alone = flowtime("simulate", *source, "--json").json
    rule, model = figures["g.svg"].axes
    assert len(model.collections[0].get_paths()) == alone["decisions"]
    ends = [box.vertices[:, 0].max() for box in rule.collections[0].get_paths()]
    assert max(ends) == pytest.approx(alone["makespan"])


def test_tasks_that_share_a_machine_are_drawn_in_separate_slots():
    times = [("a", 0, 10), ("a", 2, 4), ("b", 3, 9), ("a", 4, 12), ("a", 10, 11)]
    spans = [Span(machine, 0, task, *when) for task, (machine, *when) in enumerate(times)]
    assert [lane for _, lane in plots.slot_lanes(spans[::-1])] == [0, 1, 0, 1, 0]
