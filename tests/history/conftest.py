from tests.replay.conftest import flowtime

__all__ = ["flowtime"]
