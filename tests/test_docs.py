"""The manual: its generated tables are current, its links lead somewhere, and it teaches stable names."""

import re
import shlex
from collections import Counter
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import svmcore
from docs.generate import PAGE, refreshed
from svmserve.cli.main import app

ROOT = Path(__file__).resolve().parents[1]
INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
INTERNALS = {ROOT / "docs" / "architecture.md", *(ROOT / "docs" / "internals").glob("*.md")}
SOURCE_FOLDERS = ("benchmarks", "core", "deploy", "packages", "proto", "service", "tests")


def read(page):
    return page.read_text(encoding="utf-8")


def tokens(page):
    return MarkdownIt().enable("table").parse(read(page))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """GitHub's: lower case, without punctuation, and numbered if repeated."""
    parsed = tokens(page)
    headings = (parsed[i + 1].content for i, token in enumerate(parsed) if token.type == "heading_open")
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{i}" if i else slug for slug, count in counts.items() for i in range(count)}


def broken(targets, folder, page=None):
    def leads_somewhere(target):
        path, _, anchor = target.partition("#")
        file = folder / path if path else page
        return file.exists() and (not anchor or anchor in anchors(file))

    return sorted(target for target in set(targets) if not leads_somewhere(target))


def test_the_option_tables_are_current():
    assert refreshed(read(PAGE)) == read(PAGE), "run 'make docs'"


def test_a_command_without_a_section_is_named():
    with pytest.raises(ValueError, match="disagree on prune;"):
        refreshed(read(PAGE).replace("<!-- options: prune -->", ""))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_lead_somewhere(page):
    assert broken(links(page), page.parent, page) == []


def test_a_missing_page_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n\n[1](#a-b-c) [2](page.md#code) [3](gone.md)\n\n```sh\n# code\n```\n")

    assert broken(links(page), tmp_path, page) == ["gone.md", "page.md#code"]


def test_pages_that_code_and_alerts_name_exist():
    files = [ROOT / "Dockerfile", ROOT / "Makefile"]
    for folder in SOURCE_FOLDERS:
        files += [f for f in (ROOT / folder).rglob("*") if f.suffix in {".py", ".proto", ".yaml", ".yml"}]
    named = [target for file in files for target in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", read(file))]

    assert named
    assert broken(named, ROOT) == []


def test_the_index_lists_every_page():
    listed = {(INDEX.parent / target.partition("#")[0]).resolve() for target in links(INDEX)}

    assert set(PAGES) - listed <= {ROOT / "README.md", INDEX}


def test_only_stable_names_are_taught():
    text = "\n".join(read(page) for page in PAGES if page not in INTERNALS)

    assert set(re.findall(r"\bsvmcore\.(\w+)", text)) <= {*svmcore.__all__, "__all__"}
    assert set(re.findall(r"\b(?:from|import) (svmserve[\w.]*)", text)) == {"svmserve.client"}


def test_the_commands_of_the_manual_and_the_workflow_parse():
    """No test can run those that need Docker, a cluster or a bucket, but their flags can be checked."""
    scripts = [read(ROOT / ".github/workflows/ci.yml")]
    scripts += [token.content for page in PAGES for token in tokens(page) if token.info in ("sh", "console")]
    text = "\n".join(scripts).replace("\\\n", " ")
    lines = re.findall(r"(?:^|\$ |&& )svmserve (?!.*--help|-)((?:'[^'\n]*'|[^'\n&;|>])+)", text, re.MULTILINE)
    commands = typer.main.get_command(app).commands

    assert "train digits.csv" in " ".join(lines)
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)
