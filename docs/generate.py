"""Write the tables of reference/commands.md from the commands' own declarations: `make docs`.

Parameters and commands are `Any` here, since Typer keeps their classes private.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from typer.core import TyperOption
from typer.main import get_group

from svmserve.cli.main import app

PAGE = Path(__file__).parent / "reference" / "commands.md"
_END = "<!-- end of options -->"

Row = tuple[str, ...]


def refreshed(page: str) -> str:
    """`page` with new text between each `<!-- options: NAME -->` and the comment that ends it."""
    commands = get_group(app).commands
    described_under: dict[Row, str] = {}
    blocks = {"svmserve": _overview(commands)}
    blocks |= {name: _options(name, command, described_under) for name, command in commands.items()}

    marked = re.compile(rf"(<!-- options: (\S+) -->).*?{_END}", re.DOTALL)
    if unmatched := blocks.keys() ^ {name for _, name in marked.findall(page)}:
        raise ValueError(
            f"{PAGE.name} and the commands disagree on {', '.join(sorted(unmatched))}; "
            f"give each command a section with '<!-- options: NAME -->' and '{_END}'"
        )
    return marked.sub(lambda found: f"{found[1]}\n\n{blocks[found[2]]}\n\n{_END}", page)


def _overview(commands: Mapping[str, Any]) -> str:
    rows = [
        (f"[`svmserve {_usage(name, command)}`](#{name})", _prose(command.help.split("\n\n")[0]))
        for name, command in commands.items()
    ]
    return _table(("Command", "Does"), rows)


def _usage(name: str, command: Any) -> str:
    words = [name]
    for param in command.params:
        if not isinstance(param, TyperOption):
            word = param.metavar or param.name.upper()
            words.append(word if param.required else f"[{word}]")
        elif param.required:
            words.append(f"{param.opts[0]} {param.metavar}")
    return " ".join(words)


def _options(name: str, command: Any, described_under: dict[Row, str]) -> str:
    """A table for each section of the help. An option that an earlier command shares is only named."""
    sections: dict[str, list[Row]] = defaultdict(list)
    shared: dict[str, list[str]] = defaultdict(list)
    for option in command.params:
        if not isinstance(option, TyperOption):
            continue
        row = _row(option)
        if (first := described_under.setdefault(row, name)) == name:
            sections[option.rich_help_panel or "Option"].append(row)
        else:
            shared[first].append(f"`{option.opts[0]}`")
    tables = [_table((title, "Meaning"), rows) for title, rows in sections.items()]
    mentions = [f"As for [`{first}`](#{first}): {', '.join(flags)}." for first, flags in shared.items()]
    return "\n\n".join(tables + mentions)


def _row(option: TyperOption) -> Row:
    value = "" if option.is_flag else f" {option.metavar or 'N'}"
    flags = ", ".join(f"`{flag}{value}`" for flag in (*option.opts, *option.secondary_opts))
    variable = f"Variable: `{option.envvar}`." if option.envvar else ""
    return flags, " ".join(filter(None, (_prose(option.help or ""), _default(option), variable)))


def _default(option: TyperOption) -> str:
    """A sentence, as in the help of options whose default depends on the data."""
    if option.required:
        return "Required."
    if isinstance(option.show_default, str):
        return f"The default is {_prose(option.show_default)}."
    if option.default is None or option.default is False or not option.show_default:
        return ""
    shown = "on" if option.default is True else str(option.default).removesuffix(".0")
    return f"The default is {shown}."


def _prose(help_text: str) -> str:
    """Help as Markdown: on one line, with flags as code and nothing else taken for markup."""
    escaped = re.sub(r"[*<\[]", r"\\\g<0>", " ".join(help_text.split()))
    return re.sub(r"--[a-z][a-z0-9-]*", r"`\g<0>`", escaped)


def _table(header: Sequence[str], rows: Iterable[Row]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
