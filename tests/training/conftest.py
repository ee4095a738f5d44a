import pytest

from tests.replay.conftest import flowtime

__all__ = ["flowtime"]


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a toy run. The command's tests draw for real."""
    monkeypatch.setattr("flowtime_model.training.run.draw_curve", lambda rows, objective: b"")
