"""An on-disk journal of completed rows, from which an interrupted sweep resumes."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...errors import SettingError
from ..grid import Grid, Settings
from ..study import Row
from .digests import compute_digest, compute_grid_digest, digest_dependencies


class Journal:
    """An append-only file with one line per row, keyed by a digest of code, prices and settings."""

    def __init__(self, path: Path, grid: Grid, combinations: list[Settings]) -> None:
        base_digest = compute_grid_digest(grid)
        self._path = path
        dependencies = {
            id(value): digest_dependencies(value) for axis in grid.axes.values() for value in axis
        }
        self._keys = [
            compute_digest(
                [
                    base_digest,
                    [(k, v, dependencies.get(id(v))) for k, v in sorted(settings.items())],
                ]
            )
            for settings in combinations
        ]

    def read_rows(self) -> dict[int, Row]:
        """Return the stored rows, keyed by combination index."""
        indices_by_key = {key: index for index, key in enumerate(self._keys)}
        rows = {}
        with suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # truncated, or another sweep's
                    entry = json.loads(line)
                    rows[indices_by_key[entry["key"]]] = entry["row"]
        return rows

    def append_rows(self, rows: Iterable[tuple[int, Row]]) -> None:
        """Append `(combination index, row)` pairs, except failed rows, which a rerun retries."""
        entries = (
            {"key": self._keys[index], "row": row} for index, row in rows if not row["error"]
        )
        # Each entry starts with a newline, in case the previous write was truncated.
        text = "".join(f"\n{json.dumps(entry)}" for entry in entries)
        if not text:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise SettingError(f"Cannot write {self._path}: {error.strerror}.") from error
