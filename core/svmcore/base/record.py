"""The base of everything that a manifest holds."""

from typing import Any

from pydantic import BaseModel, ConfigDict

_CONTAINERS = frozenset({dict, list})


class Record(BaseModel):
    """Plain, frozen data that survives JSON: no unknown fields, no NaN, no infinity.

    A field at its default is not stored. So a default can never change, and that of a new field must mean
    what models did without it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def used_parts(self) -> dict[str, Any]:
        """As JSON, without the fields that are at their defaults. `kind` stays, as it tells records apart."""
        document = self.model_dump(mode="json", exclude_defaults=True)
        _restore_kinds(self, document)
        return document


def _restore_kinds(value: object, dumped: Any) -> None:
    """Go only where `dumped` has parts, since a model may hold many thousands of numbers and of records."""
    if isinstance(dumped, list):
        if isinstance(value, tuple | list) and not _CONTAINERS.isdisjoint(map(type, dumped)):
            for item, dumped_item in zip(value, dumped, strict=True):
                _restore_kinds(item, dumped_item)
    elif isinstance(dumped, dict):
        fields = value if isinstance(value, dict) else vars(value)
        for key, part in dumped.items():
            if type(part) in _CONTAINERS and key in fields:
                _restore_kinds(fields[key], part)
        if "kind" in fields and isinstance(value, Record):
            dumped["kind"] = fields["kind"]
