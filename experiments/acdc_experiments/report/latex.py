"""The report's tables as LaTeX, in which users' text stays text."""

from acdc_experiments.report.tables import Table

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_SYMBOLS = {chr(ord("α") + n): name for n, name in enumerate(_GREEK.split()) if name != "o"}
_SYMBOLS |= {letter: _SYMBOLS[letter.lower()].title() for letter in "ΓΔΘΛΞΠΣΦΨΩ"}
_SYMBOLS |= {"±": "pm", "≤": "leq", "≥": "geq", "≈": "approx"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " "}
    | {character: f"$\\{name}$" for character, name in _SYMBOLS.items()}
)
_DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape,margin=1cm]{geometry}
\usepackage{booktabs,longtable}
\begin{document}
\small
Results of acdc-jax.
%s
\end{document}
"""
# About as many as fit in one column of a page, in small type.
_LETTERS_IN_A_COLUMN = 52


def latex_files(tables: dict[str, Table], notes: list[str]) -> dict[str, str]:
    """Return a file for each of `tables`, with `notes` in its caption, and a document of them all.

    They need `booktabs`. The table "scores" is a float, and the others need `longtable` too.
    """
    files = {"tables.tex": _DOCUMENT % "\n".join(rf"\input{{{name}}}" for name in tables)}
    for name, table in tables.items():
        typeset = _floating_table if name == "scores" else _long_table
        files[f"{name}.tex"] = typeset(table.noting(notes)) if table.rows else "% No results yet.\n"
    return files


def _long_table(table: Table) -> str:
    alignment, heading, body = _parts(table)
    opening = [rf"\begin{{longtable}}{{{alignment}}}", rf"{_caption(table)} \\", *heading]
    return "\n".join(
        [*opening, r"\endfirsthead", *heading, r"\endhead", *body, "\\end{longtable}\n"]
    )


def _floating_table(table: Table) -> str:
    """It spans both columns of a page if one would be too narrow."""
    widths = [max(len(key), *(len(row[key]) for row in table.rows)) + 2 for key in table.columns]
    kind = "table" if sum(widths) <= _LETTERS_IN_A_COLUMN else "table*"
    alignment, heading, body = _parts(table)
    if widths[0] > _LETTERS_IN_A_COLUMN:  # A long name is wrapped.
        alignment = r"p{0.5\linewidth}" + alignment[1:]
    opening = [rf"\begin{{{kind}}}[t]", r"\centering\small", _caption(table)]
    tabular = [rf"\begin{{tabular}}{{{alignment}}}", *heading, *body, r"\end{tabular}"]
    return "\n".join([*opening, r"\label{tab:final-scores}", *tabular, f"\\end{{{kind}}}\n"])


def _parts(table: Table) -> tuple[str, list[str], list[str]]:
    columns = table.columns
    lines = [columns, *([row[key] for key in columns] for row in table.rows)]
    head, *body = (" & ".join(cell.translate(_ESCAPES) for cell in line) + r" \\" for line in lines)
    alignment = ("l" * table.text_columns).ljust(len(columns), "r")
    return alignment, [r"\toprule", head, r"\midrule"], [*body, r"\bottomrule"]


def _caption(table: Table) -> str:
    return rf"\caption{{{table.caption.translate(_ESCAPES)}}}"
