"""Notices when a policy lets another one answer for it, so that a result is not misnamed."""

from flowtime_core.policy import Choice, Focus, Policy


class WatchedPolicy:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.deciders: set[str] = set()

    def choose(self, focus: Focus) -> Choice:
        choice = self._policy.choose(focus)
        self.deciders.add(choice.policy)
        return choice
