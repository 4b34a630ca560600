"""A comparison as one HTML page that needs no network and no other file.

Users' text reaches the page only through the template's escaping or as JSON that the script shows with
`textContent`. The page's content security policy allows that one script and nothing from outside.
"""

import base64
import hashlib
from collections import defaultdict
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from bodeb.scoring.catalog import Metric
from bodeb.scoring.comparison import plots
from bodeb.scoring.comparison.controls import CONTROLS
from bodeb.scoring.comparison.findings import Findings
from bodeb.scoring.comparison.tables import as_published, caption, heading

# Okabe and Ito's colours and two more, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5cd6", "#8c6d31")
_CONTROL_COLOUR = "#868e99"


def html(comparison: Findings) -> str:
    page = files("bodeb.scoring.comparison") / "page"
    template, style, script = ((page / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    colours = _colours(comparison)
    text = environment.from_string(template).render(
        comparison=comparison,
        caption=caption(comparison),
        sections=_sections({name: comparison.catalog[name] for name in comparison.defined_metrics}),
        scatter=plots.trade_off(comparison),
        lengths=plots.lengths(comparison),
        replies=_replies(comparison, colours),
        colours=colours,
        controls=CONTROLS,
        metrics=comparison.catalog,
        heading=lambda name: heading(comparison.catalog[name]),
        as_published=as_published,
        has_scores=lambda system, names: any(system.scores[name].value is not None for name in names),
        number=lambda name, value: comparison.catalog[name].format(value),
        frame=plots,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return text.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def _sections(metrics: dict[str, Metric]) -> dict[str, list[str]]:
    sections = defaultdict(list)
    for name, metric in metrics.items():
        if metric.is_own:
            sections["Your own"].append(name)
        elif metric.needs == "confidences":
            sections["Confidence"].append(name)
        elif metric.needs == "draws":
            sections["Variety among draws"].append(name)
        elif metric.best == "low":
            sections["Faults, as shares of the replies"].append(name)
        else:
            sections["Coherence, diversity and likeness to the references"].append(name)
    return sections


def _colours(comparison: Findings) -> dict[str, str]:
    """The systems of one sweep share a colour."""
    family = {name: stem for stem, members in plots.sweeps(comparison.systems).items() for name, _ in members}
    numbers: dict[str, int] = {}
    return {
        name: _CONTROL_COLOUR
        if system.is_control
        else COLOURS[numbers.setdefault(family.get(name, name), len(numbers)) % len(COLOURS)]
        for name, system in comparison.systems.items()
    }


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
