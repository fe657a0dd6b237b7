"""The base of everything that a manifest holds."""

from typing import Any

from pydantic import BaseModel, ConfigDict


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
    if isinstance(value, Record):
        if "kind" in vars(value):
            dumped["kind"] = vars(value)["kind"]
        value = vars(value)
    if isinstance(value, dict):
        for key in value.keys() & dumped.keys():
            _restore_kinds(value[key], dumped[key])
    elif isinstance(value, tuple | list):
        for item, dumped_item in zip(value, dumped, strict=True):
            if isinstance(dumped_item, dict | list):
                _restore_kinds(item, dumped_item)
