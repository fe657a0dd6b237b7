import pytest

from svmcore.errors import InvalidFieldError
from svmcore.store.reference import ModelRef, check_name


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("churn", ("churn", None, None)),
        ("a9a.v2_x-1@30", ("a9a.v2_x-1", 30, None)),
        ("2026@stable", ("2026", None, "stable")),
        ("console@v3", ("console", None, "v3")),
    ],
)
def test_a_reference_parses_and_prints_back(text, parts):
    ref = ModelRef.parse(text)
    assert (ref.name, ref.version, ref.alias) == parts
    assert str(ref) == text


@pytest.mark.parametrize(
    "suffix", ["", "0", "03", "-1", "1.0", "3 ", "3\n", "1@2", "../x", "٣", str(2**31), "9" * 5000]
)
def test_what_is_neither_version_nor_alias_is_refused(suffix):
    with pytest.raises(InvalidFieldError, match="neither a version nor an alias"):
        ModelRef.parse(f"demo@{suffix}")


@pytest.mark.parametrize(
    "name",
    [
        "",
        ".",
        "..",
        ".x",
        "-x",
        "x.",
        "a/b",
        "a\\b",
        "c:",
        "a b",
        "a\n",
        "a\0",
        "a@1",
        "é",
        "NUL",
        "com1.txt",
        "x" * 101,
    ],
)
def test_an_unsafe_folder_name_is_refused(name):
    with pytest.raises(InvalidFieldError, match=r"^name: "):
        check_name(name)


def test_a_refused_name_is_echoed_short_and_escaped():
    with pytest.raises(InvalidFieldError) as caught:
        check_name("\x1b[2J" * 100_000)
    assert len(str(caught.value)) < 400
    assert str(caught.value).isprintable()
