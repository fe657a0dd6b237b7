"""The base of everything that a manifest holds."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Plain, frozen data that survives JSON: no unknown fields, no NaN, no infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
