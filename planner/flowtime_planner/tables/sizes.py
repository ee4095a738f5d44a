"""Copies the sizes that a pool has learnt into the planner's tables."""

from collections.abc import Iterable

from flowtime_core.learning.sizes import REPORTS_KEPT, UseBook, UseKey
from flowtime_planner.tables.state import State


class SizeLoader:
    def __init__(self, state: State, book: UseBook) -> None:
        self._state, self._book = state, book
        self._rows: dict[UseKey, int] = {}
        self._records = book.records

    def row(self, key: UseKey) -> int:
        if key not in self._rows:
            self._rows[key] = len(self._rows)
            self._state.reserve("sizes", len(self._rows))
            self._write(key)
        return self._rows[key]

    def refresh(self, changed: Iterable[UseKey]) -> None:
        """Read these records again, or all of them if the pool has forgotten some."""
        has_forgotten = self._records is not self._book.records
        self._records = self._book.records
        for key in self._rows if has_forgotten else filter(self._rows.__contains__, changed):
            self._write(key)

    def load_reports(self) -> None:
        """Add the use that lies behind each size, so that `play` can go on learning."""
        s, length = self._state, len(self._rows) * REPORTS_KEPT
        s.reserve("largest", REPORTS_KEPT + 1)
        for key, row in self._rows.items():
            record = self._book.of(key)
            for name, amounts in (("cores", record.cores), ("peaks", record.peaks)):
                s.reserve(name, length)[row * REPORTS_KEPT :][: len(amounts)] = amounts

    def _write(self, key: UseKey) -> None:
        record = self._book.of(key)
        history = (len(record.cores), len(record.peaks), record.held_in_a_row, record.was_killed)
        tight = (record.tally.runs, record.tally.kills, record.tight_memory)
        self._state.arrays["sizes"][self._rows[key]] = (*record.size, *key[1:], *history, *tight)
