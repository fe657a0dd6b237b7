"""From a source to a catalog: load, verify and warm each version, off the event loop."""

import asyncio
import logging
from collections.abc import Iterator

import numpy as np

from svmcore.arrays import Csr, Rows
from svmcore.errors import SvmError
from svmcore.features.table import Table
from svmcore.model.explanation import explain
from svmcore.model.model import Model
from svmcore.store.repository import StoredModel
from svmserve.server.catalog import Catalog, Entry, Served
from svmserve.server.metrics import Metrics
from svmserve.server.settings import Settings
from svmserve.server.sources import Source
from svmserve.wire.answers import encode_response
from svmserve.wire.requests import decode_rows, encode_request

log = logging.getLogger(__name__)

_WARM_ROW_COUNTS = (1, 64)  # One row and a batch take different kernels.
_WARM_DENSE_VALUES = 2**20


class Loader:
    def __init__(self, source: Source, metrics: Metrics, settings: Settings) -> None:
        self._source, self._metrics, self._settings = source, metrics, settings

    async def load_catalog(self) -> Catalog:
        """Every version of every name. One that fails is logged, counted and listed, and stops no other."""
        names = await asyncio.to_thread(self._source.names)
        return Catalog([await self._load_entry(name) for name in names])

    async def _load_entry(self, name: str) -> Entry:
        versions: list[int] = []
        aliases: dict[str, int] = {}
        problem = ""
        try:
            versions = await asyncio.to_thread(self._source.versions, name)
            aliases = await asyncio.to_thread(self._source.aliases, name)
        except Exception as error:
            problem = self._report(error, name, None)
        loaded: dict[int, Served] = {}
        failed: dict[int, str] = {}
        for version in versions:
            try:
                stored = await asyncio.to_thread(self._load_and_warm, name, version)
            except Exception as error:
                failed[version] = self._report(error, name, version)
            else:
                loaded[version] = Served(stored, self._metrics.add_version(stored))
                log.info("loaded %s@%d", name, version)
        return Entry(name=name, loaded=loaded, failed=failed, aliases=aliases, error=problem)

    def _load_and_warm(self, name: str, version: int) -> StoredModel:
        """Take the path of a request, so that no caller waits for Numba to compile or load a kernel."""
        stored = self._source.load(name, version)
        schema = stored.model.spec.input.table
        names = schema.names if schema else ()
        for rows in self._warming_rows(stored.model):
            decoded = decode_rows(encode_request(name, rows), max(_WARM_ROW_COUNTS), names).rows
            encode_response(stored.model.predict(decoded), name, version, "")
            explain(stored.model, decoded[:1], values=self._settings.explain_values)
        return stored

    def _warming_rows(self, model: Model) -> Iterator[Rows | Table]:
        probes, inputs = model.probe_rows(), model.spec.input
        if isinstance(probes, Table):
            yield from (probes[np.arange(count) % probes.row_count] for count in _WARM_ROW_COUNTS)
            if not (inputs.table and inputs.table.takes_matrices):
                return
            probes = Csr([[field.fill for field in inputs.table.fields if field.kind == "numeric"]])
        width = probes.shape[1]
        dense_can_arrive = width * np.float32().nbytes <= self._settings.max_message_bytes
        for count in _WARM_ROW_COUNTS:
            batch = probes[np.arange(count) % probes.shape[0]]
            yield batch.sorted_indices()
            if dense_can_arrive:
                yield batch[: max(1, _WARM_DENSE_VALUES // width)].toarray()

    def _report(self, error: Exception, name: str, version: int | None) -> str:
        """Log and count a failure, and return what callers may be told."""
        self._metrics.count_load_failure(name, version)
        what = name if version is None else f"{name}@{version}"
        if isinstance(error, SvmError):
            log.error("cannot load %s: %s", what, error)
            return str(error)
        log.error("cannot load %s", what, exc_info=error)
        return f"{type(error).__name__}; the server's log holds the details"
