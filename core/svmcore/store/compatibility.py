"""What stops one version from answering another's callers."""

from collections.abc import Iterator, Sequence

from svmcore.base.messages import listed
from svmcore.features.schema import Schema
from svmcore.model.spec import ModelSpec
from svmcore.rows.table import matching_name

_SHOWN = 10


def breaking_changes(old: ModelSpec, new: ModelSpec) -> list[str]:
    """How `new` would refuse or misread requests that suit `old`, or answer them in other terms."""
    return [*_of_records(old.input.table, new.input.table), *_of_matrices(old, new), *_of_answers(old, new)]


def describe_breaks(old: str, new: str, changes: Sequence[str]) -> str:
    more = f"; and {len(changes) - _SHOWN:,} more" if len(changes) > _SHOWN else ""
    return f"{new} breaks the callers of {old}: {'; '.join(changes[:_SHOWN])}{more}"


def _of_records(old: Schema | None, new: Schema | None) -> Iterator[str]:
    if old is None:
        return
    if new is None:
        yield "it no longer takes records with named fields"
        return
    before, added = {field.name: field for field in old.fields}, []
    for field in new.fields:
        if (name := matching_name(field.name, before)) is None:
            added.append(field.name)
        elif (was := before[name]).kind != field.kind:
            yield f"the field {name!r} changes from {was.kind} to {field.kind}"
        elif was.kind == "date" and field.kind == "date" and was.order not in (None, field.order):
            yield f"the dates of {name!r} are no longer read as {was.order}"
        elif was.kind == "numeric" and field.kind == "numeric":
            if was.decimal and was.decimal != field.decimal and "," in (was.decimal, field.decimal):
                yield f"the decimal mark of {name!r} is no longer {was.decimal!r}"
            if was.unit and field.unit not in ("", was.unit):
                yield f"the unit of {name!r} changes from {was.unit} to {field.unit}"
    if added:
        yield f"it requires new fields: {listed(added)}"
    if lost := [mark for mark in old.missing if mark not in new.missing]:
        yield f"it no longer reads {listed(lost)} as missing"


def _of_matrices(old: ModelSpec, new: ModelSpec) -> Iterator[str]:
    before, after = old.input, new.input
    if before.table and not before.table.takes_matrices:
        return
    if after.table and not after.table.takes_matrices:
        yield "it no longer takes dense or sparse rows"
        return
    if (old.kernel.kind == "precomputed") != (new.kernel.kind == "precomputed"):
        yield "one takes precomputed kernel values, and the other features"
    if before.column_count != after.column_count:
        yield f"the width of a dense row changes from {before.column_count:,} to {after.column_count:,}"
    elif before.table and after.table:
        names = dict.fromkeys(before.table.names)
        pairs = zip(names, after.table.names, strict=True)
        if moved := [now for was, now in pairs if matching_name(now, names) not in (None, was)]:
            yield f"these fields change places in a dense or sparse row: {listed(moved)}"
    if before.index_base != after.index_base:
        yield f"the index base changes from {before.index_base} to {after.index_base}"


def _of_answers(old: ModelSpec, new: ModelSpec) -> Iterator[str]:
    if old.task != new.task:
        yield f"the task changes from {old.task} to {new.task}"
        return
    if old.positive_label != new.positive_label:
        yield f"the positive class changes from {old.positive_label!r} to {new.positive_label!r}"
    if lost := sorted(set(old.classes) - set(new.classes)):
        yield f"it no longer answers {listed(lost)}"
    if old.calibration and not new.calibration:
        yield "it no longer gives probabilities"
    if old.intervals and not new.intervals:
        yield "it no longer gives prediction intervals"
