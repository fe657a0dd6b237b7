"""Which inputs the decision log keeps: a random share of the rows, less some fields."""

import logging
from functools import lru_cache

import numpy as np

from svmcore.base.arrays import Array
from svmcore.base.messages import listed
from svmcore.rows.table import normal_text
from svmcore.store.repository import StoredModel
from svmserve.server.settings import Settings

log = logging.getLogger(__name__)

_normal = lru_cache(2**16)(normal_text)


class InputRule:
    def __init__(self, settings: Settings) -> None:
        self._on, self._share = settings.log_inputs, settings.log_inputs_share
        self._omitted = {_normal(name): name for name in settings.log_inputs_omit}
        self._random = np.random.default_rng()

    def covers(self, stored: StoredModel) -> bool:
        """If any field must be left out, features without names are not logged: it could be among them."""
        if not (self._on and self._omitted):
            return self._on
        table = stored.model.spec.input.table
        return table is not None and any(map(self.keeps, table.names))

    def keeps(self, field: str) -> bool:
        return not self._omitted or _normal(field) not in self._omitted

    def draw(self, row_count: int) -> Array:
        """Whether each row's input is kept."""
        return self._random.random(row_count) < self._share

    def check(self, stored: StoredModel) -> None:
        """When a version is loaded, since a misspelt name would leak its field."""
        if not self._omitted:
            return
        facts = {"model": stored.name, "version": stored.version}
        if (table := stored.model.spec.input.table) is None:
            text = "--log-inputs-omit cannot apply to features without names, so none of them is logged"
            log.warning(text, extra=facts)
            return
        present = set(map(_normal, table.names))
        if unknown := [name for normal, name in self._omitted.items() if normal not in present]:
            text = (
                "--log-inputs-omit names %s, which this version lacks; check the spelling, since it logs %s"
            )
            kept = list(filter(self.keeps, table.names))
            log.warning(text, listed(unknown, 20), listed(kept, 20) or "nothing", extra=facts)
