"""Small values that are slow to compute, remembered between runs in one SQLite file of the cache."""

import logging
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

logger = logging.getLogger(__name__)

_KEYS_PER_QUERY = 500


class Memo:
    """Bytes by key. A file that cannot be read or written costs time, and changes no result."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._has_failed = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the values of those keys that have one."""
        values: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _KEYS_PER_QUERY):
            batch = keys[start : start + _KEYS_PER_QUERY]
            placeholders = ",".join("?" for _ in batch)
            values.update(self._execute(f"SELECT * FROM memo WHERE key IN ({placeholders})", [batch]))
        return values

    def put(self, values: Mapping[bytes, bytes]) -> None:
        if values:
            self._execute("INSERT OR REPLACE INTO memo VALUES (?, ?)", sorted(values.items()))

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self._path, timeout=30)
            self._database.execute("CREATE TABLE IF NOT EXISTS memo (key PRIMARY KEY, value) WITHOUT ROWID")
        return self._database

    def _execute(self, statement: str, parameter_sets: Sequence[Sequence[bytes]]) -> list[Any]:
        """Run the statement with each set of parameters, in one transaction, and return all the rows that it gives."""
        try:
            rows = []
            with self._connection() as database:
                for parameters in parameter_sets:
                    rows += database.execute(statement, parameters).fetchall()
            return rows
        except (sqlite3.Error, OSError) as error:
            if not self._has_failed:
                logger.warning("Cannot use %s (%s), so what it would remember is computed again.", self._path, error)
            self._has_failed = True
            return []
