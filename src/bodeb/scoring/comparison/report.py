"""A comparison as one HTML page that needs no network and no other file.

Users' text reaches the page only through the template's escaping or as JSON that the script shows with
`textContent`. The page's content security policy allows that one script and nothing from outside.
"""

import base64
import hashlib
from collections import defaultdict
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from bodeb.scoring.comparison import marks
from bodeb.scoring.comparison.controls import CONTROLS
from bodeb.scoring.comparison.findings import Findings

_SECTIONS = {"confidences": "Confidence", "draws": "Variety among draws"}


def html(comparison: Findings) -> str:
    from bodeb.scoring.comparison import plots  # matplotlib is slow to import
    from bodeb.support.plots import svg

    page = files("bodeb.scoring.comparison") / "page"
    template, style, script = ((page / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    colours, scatter = plots.colours_of(comparison), plots.trade_off(comparison)
    text = environment.from_string(template).render(
        comparison=comparison,
        marks=marks,
        sections=_sections(comparison),
        scatter=scatter and svg(scatter, transparent=True),
        lengths=svg(plots.lengths(comparison), transparent=True),
        replies=_replies(comparison, colours),
        colours=colours,
        controls=CONTROLS,
        metrics=comparison.catalog,
        has_scores=lambda system, names: any(system.scores[name].value is not None for name in names),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return text.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def _sections(comparison: Findings) -> dict[str, list[str]]:
    sections = defaultdict(list)
    for name in comparison.defined_metrics:
        metric = comparison.catalog[name]
        usual = (
            "Faults, as shares of the replies" if metric.best == "low" else "Coherence, diversity and overlap"
        )
        sections["Your own" if metric.is_own else _SECTIONS.get(metric.needs or "", usual)].append(name)
    return sections


def _replies(comparison: Findings, colours: dict[str, str]) -> dict[str, object]:
    systems = list(comparison.systems.values())
    return {
        "contexts": [reply.context for reply in systems[0].replies],
        "references": [reply.references for reply in systems[0].replies],
        "systems": [
            {
                "name": system.name,
                "colour": colours[system.name],
                "control": system.is_control,
                "replies": [reply.response for reply in system.replies],
                "coherence": [value and round(value, 3) for value in system.coherence],
            }
            for system in systems
        ],
    }
