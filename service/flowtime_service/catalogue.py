"""Which models a pool has, and which of them is active. Nothing here does I/O.

A pin is a setting, so it is in the pool's stream and every process sees it at once. While there is
one it overrides `Catalogue.active`, which is set to the pinned version before the pin is lifted.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

SHIPPED = "shipped"
KEPT_VERSIONS = 10

Origin = Literal["uploaded", "promoted", "rejected"]
Stage = Literal["review", "training", "gate"]


class Version(Struct, frozen=True):
    name: str
    origin: Origin
    reason: str
    created_at: float
    gain: float | None = None  # over the shipped model, at the gate


class Catalogue(Struct, frozen=True):
    """A pool's model versions. It is stored, so a new field needs a default."""

    active: str = SHIPPED
    versions: tuple[Version, ...] = ()  # oldest first; the shipped one is not in Redis
    candidates: int = 0  # how many the worker has judged
    being_pinned: str | None = None
    pin_changes: int = 0
    behind: tuple[str, str] | None = None  # a version that `slack` answers for, and why
    stage: Stage | None = None  # of the worker's round, if one is under way

    def stand_in(self, pinned: str | None) -> str | None:
        """Why `slack` answers for the active model, if it does. A pinned model always answers."""
        version, reason = self.behind or (None, None)
        return reason if version == self.active and pinned is None else None

    def with_stand_in(self, reason: str | None) -> "Catalogue":
        return replace(self, behind=None if reason is None else (self.active, reason))

    def giving_way(self, reason: str) -> "Catalogue":
        """Make the shipped model active, and add why to the version that it replaces."""
        versions = (
            replace(one, reason=f"{one.reason}. It {reason}") if one.name == self.active else one
            for one in self.versions
        )
        return replace(self, active=SHIPPED, versions=tuple(versions))

    def has(self, name: str) -> bool:
        return name == SHIPPED or any(version.name == name for version in self.versions)

    @property
    def next_candidate(self) -> str:
        return f"v{self.candidates + 1}"

    def with_version(self, new: Version, pinned: str | None) -> "Catalogue":
        """Add `new` as the latest version, and drop those past the number that is kept."""
        active = pinned or (new.name if new.origin == "promoted" else self.active)
        versions = [*(old for old in self.versions if old.name != new.name), new]
        spared = [
            old for old in versions[:-KEPT_VERSIONS] if old.name in (active, self.being_pinned)
        ]
        return replace(
            self,
            active=active,
            versions=(*spared, *versions[-KEPT_VERSIONS:]),
            candidates=self.candidates + (new.origin != "uploaded"),
        )

    def before_pin(self, pinned: str | None, wanted: str | None) -> "Catalogue":
        """Prepare to change the pin: protect `wanted`, and void any promotion under way.

        Users see no change from this, so the new pin may still be refused.
        """
        return replace(
            self,
            active=pinned or self.active,
            being_pinned=wanted if wanted and self.has(wanted) else None,
            pin_changes=self.pin_changes + 1,
        )
