"""How `train` and `inspect` show the fields that a model takes."""

from collections import Counter
from datetime import date, timedelta

from svmcore.base.messages import listed
from svmcore.features.schema import AnyField, Schema
from svmserve.cli.printing import print_table, say

_SHOWN_FIELDS = 25
_DATE_ORDERS = {"dmy": "day first", "mdy": "month first"}


def schema_json(schema: Schema) -> dict[str, object]:
    """Without the vocabularies and the rare categories, which the manifest holds."""
    described = schema.model_dump(mode="json", exclude={"fields": {"__all__": {"words", "idf", "pooled"}}})
    for field, shown in zip(schema.fields, described["fields"], strict=True):
        shown["features"] = field.width
    return described


def print_schema(schema: Schema) -> None:
    """Of a wide table, the numeric fields are the first to be left out, as the least surprising."""
    shown = schema.fields
    if len(shown) > _SHOWN_FIELDS:
        shown = tuple(sorted(shown, key=lambda field: field.kind == "numeric")[: _SHOWN_FIELDS // 2])
    print_table(
        ("column", "kind", "features", "details"),
        ((field.name, field.kind, f"{field.width:,}", "; ".join(_details(field))) for field in shown),
    )
    if len(shown) < len(schema.fields):
        kinds = Counter(field.kind for field in schema.fields)
        counted = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        say(f"These are {len(shown)} of {len(schema.fields):,} columns ({counted}); --json has them all.")


def describe_encoder(schema: Schema | None) -> str:
    if schema is None or (encoder := schema.encoder) is None:
        return ""
    parts = [encoder.name, f"{encoder.pooling} pooling", f"at most {encoder.max_tokens:,} tokens"]
    return ", ".join(parts + [f"prefix {encoder.prefix!r}"] * bool(encoder.prefix))


def _details(field: AnyField) -> list[str]:
    if field.kind == "text":
        terms = "tf-idf of its words" + ", pairs of words and runs of characters" * field.ngrams
        if not field.embedding_width:
            return [terms]
        return [f"an embedding of {field.embedding_width:,}", *[terms] * bool(field.words)]
    if field.kind == "numeric":
        spelled = ["decimal comma"] * (field.decimal == ",") + [f"in {field.unit}"] * bool(field.unit)
        return spelled + [f"a missing value is {field.fill:.6g}, and flagged"] * field.flags_missing
    if field.kind == "categorical":
        details = [listed((one if len(one) <= 24 else f"{one[:21]}..." for one in field.categories), 3)]
        details += [f"{len(field.pooled):,} rare pooled"] * bool(field.pooled)
    else:
        first, last = (date(1970, 1, 1) + timedelta(day) for day in (field.first_day, field.last_day))
        details = [
            f"{first} to {last}" if "trend" in field.parts else "",
            _DATE_ORDERS.get(field.order or "", ""),
        ]
        details.append(", ".join(part if part == "trend" else f"time of {part}" for part in field.parts))
    return [detail for detail in (*details, "a missing value is flagged" * field.flags_missing) if detail]
