"""Labelled lines and tables as text: for a terminal, or as Markdown or LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence

from .page import Table

WIDTH = 100
_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX_ESCAPES |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
_SCIENTIFIC_NOTATION = re.compile(r"(-?[\d.]+)e(-?\d+)")


def format_labelled_rows(rows: Iterable[tuple[str, str]], indent: int = 24) -> list[str]:
    """Format `(label, text)` `rows` as two columns, wrapping the text at column `indent`."""
    return [
        textwrap.fill(
            text, WIDTH, initial_indent=label.ljust(indent), subsequent_indent=" " * indent
        )
        for label, text in rows
    ]


def split_first_sentence(text: str) -> tuple[str, str]:
    """Split `text` into its first sentence and the remainder, which may be empty."""
    first_sentence, *remainder = re.split(r"(?<=\.) (?=[A-Z])", text, maxsplit=1)
    return first_sentence, "".join(remainder)


def wrap_sentences(text: str) -> list[str]:
    """Wrap `text`, with its first sentence on lines of its own."""
    return [line for part in split_first_sentence(text) for line in textwrap.wrap(part, WIDTH)]


def format_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1
) -> list[str]:
    """Format a table as lines, left-aligning only the first `text_column_count` columns."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            [
                *map(str.ljust, line[:text_column_count], widths[:text_column_count], strict=True),
                *map(str.rjust, line[text_column_count:], widths[text_column_count:], strict=True),
            ]
        ).rstrip()
        for line in lines
    ]


def format_plain_text(table: Table) -> str:
    lines = [
        table.title,
        *format_table(table.header, table.rows, table.text_column_count),
        table.caption,
    ]
    return "\n".join(filter(None, lines)) + "\n"


def format_markdown(table: Table) -> str:
    def escape_text(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    alignments = [
        "---" if column_index < table.text_column_count else "--:"
        for column_index in range(len(table.header))
    ]
    header, *rows = table.format_rows(escape_text, escape_text, "**{}**".format)
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments, *rows))
    return f"{lines}\n\n{escape_text(f'{table.title}. {table.caption}')}\n"


def format_latex(table: Table) -> str:
    def escape_text(text: str) -> str:
        special_pattern = r"[\\~^<>|\[*&%$#_{}]"
        return re.sub(
            special_pattern,
            lambda match: _LATEX_ESCAPES.get(match[0], "\\" + match[0]),
            " ".join(text.split()),
        )

    def format_number(text: str) -> str:
        power = _SCIENTIFIC_NOTATION.fullmatch(text)
        return rf"${power[1]} \times 10^{{{power[2]}}}$" if power else escape_text(text)

    def format_bold(markup: str) -> str:
        return r"\textbf{" + r"\boldmath" * markup.startswith("$") + markup + "}"

    rows = table.format_rows(escape_text, format_number, format_bold)
    header, *body = (" & ".join(row) + r" \\" for row in rows)
    alignments = "l" * table.text_column_count + "r" * (len(table.header) - table.text_column_count)
    lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    caption = escape_text(f"{table.title}. {table.caption}")
    return "\n".join([f"% {caption}", *lines, r"\end{tabular}"]) + "\n"


TABLE_FORMATTERS: dict[str, Callable[[Table], str]] = {
    ".txt": format_plain_text,
    ".md": format_markdown,
    ".tex": format_latex,
}
