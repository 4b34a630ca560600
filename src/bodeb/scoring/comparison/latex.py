"""A comparison as a LaTeX table that any engine compiles, whatever the systems are called."""

import re
import unicodedata

from bodeb.scoring.comparison import marks
from bodeb.scoring.comparison.findings import Findings, System
from bodeb.scoring.comparison.tables import one_line
from bodeb.support.errors import BodebError

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega"
)
_MATH = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split(), strict=True)),
    **dict(zip("ΓΔΘΛΞΠΣΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(), strict=True)),  # noqa: SIM905
    **dict(zip("≤≥≈≠∞→←↑↓", "leq geq approx neq infty to gets uparrow downarrow".split(), strict=True)),  # noqa: SIM905
}
_TEXT = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
_SPELT = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"\\text{name}{{}}" for mark, name in (_TEXT | {"±": "pm"}).items()},
    **{mark: f"$\\{name}$" for mark, name in _MATH.items()},
    "−": "$-$",
    "▲": r"$^{\bigtriangleup}$",
    "▼": r"$^{\bigtriangledown}$",
}
_IN_THE_DEFAULT_FONT = re.compile("[ -~À-ÏÑ-Ýß-ïñ-ýÿŒœŁłŠšŽžČčŘřĆćŃńŚśŹźŻżĞğİıŞşŐőŰűĚě–—‘’“”…°·µ]")


def escaped(text: str) -> str:
    """pdfLaTeX stops at a character that it has no font for, so there it is shown by its number."""

    def spelt(mark: str) -> str:
        if mark in _SPELT or _IN_THE_DEFAULT_FONT.match(mark):
            return _SPELT.get(mark, mark)
        return rf"\ifdefined\Umathchar {mark}\else[U+{ord(mark):04X}]\fi{{}}"

    return "".join(map(spelt, unicodedata.normalize("NFC", one_line(text))))


def latex(comparison: Findings, caption: str | None = None, label: str | None = None) -> str:
    """`caption` is text, and goes before the one that explains the marks."""
    if label is not None and not re.fullmatch(r"[\w:./ -]+", label, re.ASCII):
        raise BodebError(
            f"The label {label!r} would not compile. Use letters, digits and : . - as in tab:main."
        )

    def cell(metric: str, name: str) -> str:
        value, is_bold, mark, margin, _ = marks.shown(comparison, metric, name)
        value = (rf"\mathbf{{{value}}}" if is_bold else value) + (margin and rf"_{{\pm {margin}}}")
        return "--" if value == "-" else f"${value}${escaped(mark)}"

    def row(system: System) -> str:
        # Braces keep a leading [ or * from being read as part of the line break before it.
        name = (r"\textit" if system.is_control else "") + f"{{{escaped(system.name)}}}"
        return " & ".join([name, *(cell(metric, system.name) for metric in metrics)]) + r" \\"

    metrics = comparison.defined_metrics
    headings = (escaped(marks.heading(comparison.catalog[metric])) for metric in metrics)
    controls = [row(system) for system in comparison.systems.values() if system.is_control]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        f"% {one_line(comparison.signature)}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * len(metrics)}}}",
        r"\toprule",
        " & ".join(["System", *headings]) + r" \\",
        r"\midrule",
        *(row(system) for system in comparison.systems.values() if not system.is_control),
        *([r"\midrule", *controls] if controls else []),
        r"\bottomrule",
        r"\end{tabular}",
        r"\caption{"
        + escaped(f"{caption or ''} {marks.verdict(comparison)} {marks.caption(comparison)}")
        + "}",
        *([rf"\label{{{label}}}"] if label else []),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
