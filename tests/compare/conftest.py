from tests.replay.conftest import busy_trace, flowtime

__all__ = ["busy_trace", "flowtime"]
