import pytest

from svmcore.features.schema import CategoricalField, NumericField, Schema
from svmcore.model.spec import InputSpec
from svmcore.store.compatibility import breaking_changes


def table(*fields, **options):
    """A capital letter is a categorical field."""
    made = [
        CategoricalField(name=name, categories=("x",)) if name.isupper() else NumericField(name=name, fill=0)
        for name in fields
    ]
    schema = Schema(fields=made, **options)
    return {"input": InputSpec(feature_count=schema.width, scale="none", table=schema)}


def spelled(**spelling):
    schema = Schema(fields=[NumericField(name="a", fill=0, **spelling)])
    return {"input": InputSpec(feature_count=1, scale="none", table=schema)}


def matrix(width, index_base=1):
    return {"input": InputSpec(feature_count=width, index_base=index_base, scale="none")}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (matrix(3), matrix(3), None),
        (matrix(2), table("a", "b"), None),
        (table("a", "b", "C"), table("C", "a"), None),
        (table("a", "C"), table("a", "b", "C"), "requires new fields: 'b'"),
        (table("a", "C"), table("A", "C"), "'a' changes from numeric to categorical"),
        (table("a", "b"), table("b", "a"), "change places"),
        (table("a", "b"), table("a"), "from 2 to 1"),
        (table("a", "b"), matrix(2), "no longer takes records"),
        (table("a", missing=("-200",)), table("a"), "'-200' as missing"),
        (spelled(decimal=","), spelled(decimal="."), "decimal mark of 'a'"),
        (spelled(decimal=","), spelled(), "decimal mark of 'a'"),
        (spelled(decimal="."), spelled(), None),
        (spelled(unit="$"), spelled(unit="€"), "from $ to €"),
        (matrix(2), table("a", "B"), "no longer takes dense"),
        (matrix(3), matrix(4), "from 3 to 4"),
        (matrix(3), matrix(3, 0), "index base"),
        ({}, {"task": "regression"}, "task changes"),
        ({}, {"classes": ("yes", "no")}, "positive class"),
        ({}, {"classes": ("never", "yes")}, "no longer answers 'no'"),
        ({}, {"calibration": ()}, "probabilities"),
    ],
)
def test_only_what_breaks_a_caller_is_flagged(model, old, new, expected):
    changes = breaking_changes(model.spec.model_copy(update=old), model.spec.model_copy(update=new))
    assert [expected in change for change in changes] == ([True] if expected else [])
