"""Rendering a report's `Layout` for a terminal, as Markdown and as LaTeX."""

import re
from collections.abc import Callable, Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from lbsn_pyg.evaluation.layout import Layout, TextTable, to_single_line

_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_INVALID_LABEL_CHARACTERS = re.compile(r"[^A-Za-z0-9:._-]+")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # Without braces, these would be parsed as arguments of a preceding `\\`.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
    }
)


def render_terminal(layout: Layout) -> Iterator[RenderableType]:
    """Yield the tables and notes of `layout` as Rich renderables."""
    for table in layout.build_tables():
        if table.title:
            yield Text(table.title, "bold")
        rich_table = Table(
            box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
        )
        for index, heading in enumerate(table.header):
            rich_table.add_column(heading, overflow="fold", no_wrap=index > 0)
        for row in table.rows:
            rich_table.add_row(*(Text(cell.text, "bold" if cell.is_best else "") for cell in row))
        yield rich_table
        yield Text()
    yield from map(Text, layout.format_notes())


def render_markdown(layout: Layout) -> str:
    """Return the tables and notes of `layout` as Markdown."""
    blocks = []
    for table in layout.build_tables():
        header, *rows = _format_rows(table, _escape_markdown, "**{}**")
        lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
        blocks += [f"**{table.title}**"] * bool(table.title) + ["\n".join(lines)]
    return "\n\n".join([*blocks, *map(_escape_markdown, layout.format_notes())]) + "\n"


def render_latex(layout: Layout, label: str, caption: str | None) -> str:
    """Return the accuracy tables and notes of `layout` as one booktabs table."""
    tables = list(layout.build_accuracy_tables())
    width = max((len(table.header) for table in tables), default=1)
    body: list[str] = []
    for table in tables:
        cells = _format_rows(table, _escape_latex, r"\textbf{{{}}}")
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        title = rf"\multicolumn{{{width}}}{{l}}{{\emph{{{_escape_latex(table.title)}}}}} \\"
        body += [r"\midrule" if body else r"\toprule", *[title] * bool(table.title), header]
        body += [r"\midrule", *rows]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{_escape_latex(to_single_line(caption or layout.format_protocol()))}}}",
        rf"\label{{{_INVALID_LABEL_CHARACTERS.sub('-', label)}}}",
        rf"\begin{{tabular}}{{{'l' * width}}}",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\par\smallskip\raggedright\footnotesize",
        *map(_escape_latex, layout.format_notes()),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _format_rows(
    table: TextTable, escape: Callable[[str], str], bold_format: str
) -> list[list[str]]:
    """Return the header and the escaped rows, with `bold_format` applied to the best values."""
    rows = [
        [(bold_format if cell.is_best else "{}").format(escape(cell.text)) for cell in row]
        for row in table.rows
    ]
    return [table.header, *rows]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", text)


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)
