"""One key's files. None is ever changed: a writer adds its own, and then deletes only those that it has read."""

import json
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from hashlib import blake2b
from typing import Any
from uuid import uuid4

import polars as pl
import pyarrow.parquet as pq
from pyarrow import fs

from sensorleak_dagster.errors import LeakageInputError
from sensorleak_dagster.history.fingerprints import Hashes
from sensorleak_dagster.history.ledger import SIDES, Ledger, reconcile
from sensorleak_dagster.storage import explaining, open_location, replacing
from sensorleak_dagster.wording import quote

FORMAT = 1
SAMPLED_ROWS = 10_000
_METADATA = b"sensorleak"
_LEDGER, _SCORING, _UNFINISHED = (
    re.compile(name) for name in (r"ledger-\w+\.parquet", r"scoring-\d+\.parquet", r"unfinished-\w+")
)
_ABANDONED_AFTER_SECONDS = 3_600
_MOST_ATTEMPTS = 50
# A dictionary helps only where hashes repeat, so the small limit turns it off early for other columns.
_PARQUET_OPTIONS = {"compression": "zstd", "dictionary_pagesize_limit": 2**16, "write_page_checksum": True}
_explained = partial(
    explaining,
    "Cannot use the history store",
    "Give a folder or an object-store URL that can be listed, read, written and deleted from.",
)


@dataclass(frozen=True)
class Scoring:
    """`sample` holds the lowest identities of the `rows` that were scored."""

    time: int
    rows: int
    sample: Hashes


class Store:
    """The folder of one key, on any file system of `pyarrow.fs`."""

    def __init__(self, location: str, key: str) -> None:
        if not isinstance(key, str) or not key:
            raise LeakageInputError(f"`key` must be text that names the table, not {quote(repr(key))}.")
        self.key = key
        self._ledgers_read: list[str] = []
        with _explained():
            self._files, root = open_location(location)
        # The hash keeps keys apart that differ only in letter case, in punctuation or far from the start.
        digest = blake2b(key.encode(), digest_size=8).hexdigest()
        self._folder = f"{root}/{re.sub('[^A-Za-z0-9]+', '_', key)[:60]}-{digest}"

    def read_ledger(self) -> Ledger | None:
        """All that finished writers have recorded."""
        for _ in range(_MOST_ATTEMPTS):
            # A listing that overlaps a writer can miss both its old file and its new one.
            names = self._names(_LEDGER)
            if names == self._names(_LEDGER) and None not in (found := [self._read(name) for name in names]):
                self._ledgers_read = names
                ledgers = [
                    Ledger(rows=rows.cast({"side": SIDES}), **facts["ledger"]) for rows, facts in filter(None, found)
                ]
                return reconcile(ledgers) if ledgers else None
        raise LeakageInputError(f"Other runs keep replacing the history of {quote(self.key)}. Audit again later.")

    def write_ledger(self, ledger: Ledger) -> None:
        """Store a ledger in place of those last read."""
        facts = {field.name: getattr(ledger, field.name) for field in fields(ledger) if field.name != "rows"}
        self._write(f"ledger-{uuid4().hex}.parquet", ledger.rows.cast({"side": pl.String}), {"ledger": facts})
        self._delete([*self._ledgers_read, *self._names(_UNFINISHED, time.time() - _ABANDONED_AFTER_SECONDS)])

    def read_scorings(self) -> list[Scoring]:
        """Earliest first."""
        found = filter(None, map(self._read, self._names(_SCORING)))
        return [Scoring(sample=sample["row"].to_numpy(), **facts["scoring"]) for sample, facts in found]

    def write_scorings(self, times: Iterable[int], rows: Hashes, keep: int) -> None:
        """Store the scorings of the ascending `rows` that are not yet stored, and keep only the latest."""
        stored = set(self._names(_SCORING))
        given = {f"scoring-{moment:020d}.parquet": moment for moment in times}
        kept = set(sorted({*stored, *given})[-keep:])
        sample = pl.DataFrame({"row": rows[:SAMPLED_ROWS]})
        for name in kept - stored:
            self._write(name, sample, {"scoring": {"time": given[name], "rows": len(rows)}})
        # Reading a file first makes sure that it belongs to this key.
        self._delete(name for name in stored - kept if self._read(name))

    def _names(self, pattern: re.Pattern[str], before: float | None = None) -> list[str]:
        with _explained():
            files = self._files.get_file_info(fs.FileSelector(self._folder, allow_not_found=True))
        matching = [file for file in files if pattern.fullmatch(file.base_name)]
        return sorted(file.base_name for file in matching if before is None or file.mtime.timestamp() < before)

    def _read(self, name: str) -> tuple[pl.DataFrame, dict[str, Any]] | None:
        """None if another writer has deleted the file."""
        path = f"{self._folder}/{name}"
        try:
            with self._files.open_input_stream(path) as stream:
                content = stream.read_buffer()
            file = pq.ParquetFile(content, page_checksum_verification=True)
            facts = json.loads(file.metadata.metadata[_METADATA])
            version, rows = facts["format"], file.read()
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise LeakageInputError(
                f"Cannot read {quote(name)} in the history of {quote(self.key)}: {error} "
                "If the file is damaged, restore it, or delete it to give up what it recorded."
            ) from error
        if version > FORMAT:
            raise LeakageInputError(
                f"The history of {quote(self.key)} has format {version}, and this release reads up to {FORMAT}. "
                "Upgrade sensorleak-dagster."
            )
        if facts.get("key") != self.key:
            raise LeakageInputError(
                f"{quote(name)} lies in the history of {quote(self.key)}, but belongs to the key "
                f"{quote(facts.get('key'))}. Move it out of the folder {quote(self._folder.rpartition('/')[2])}."
            )
        return pl.DataFrame(rows), facts

    def _write(self, name: str, rows: pl.DataFrame, facts: Mapping[str, Any]) -> None:
        metadata = {_METADATA: json.dumps({"format": FORMAT, "key": self.key, **facts})}
        table = rows.to_arrow().replace_schema_metadata(metadata)
        with _explained(), replacing(self._files, f"{self._folder}/{name}", draft_prefix="unfinished-") as stream:
            pq.write_table(table, stream, **_PARQUET_OPTIONS)

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            with _explained(), suppress(FileNotFoundError):
                self._files.delete_file(f"{self._folder}/{name}")
