"""An account as a page that loads nothing from outside. Users' text reaches it only through escaping."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from bodeb.jobs.account.account import Account
from bodeb.jobs.account.looks import LONGEST_REPLY
from bodeb.models.folder import ModelCard
from bodeb.support.plots import COLOURS, GREY, svg
from bodeb.support.seeds import derive_seed


def _curves(account: Account) -> str:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, log, best = figure.add_subplot(), account.log, account.card.training["best"]
    axes.plot([row.step for row in log], [row.nll for row in log], "o-", color=COLOURS[0], label="Validation")
    trained = [(row.step, row.train_nll) for row in log[1:]]
    axes.plot(*zip(*trained, strict=True), "s--", color=COLOURS[1], label="Training, with its noise")
    axes.axvline(best["step"], color=GREY, linewidth=1, label="Kept")
    axes.set(xlabel="Updates", ylabel="Loss, in nats a token")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)
    return svg(figure)


def _mark(card: ModelCard | None) -> str:
    return '<meta name="bodeb-model" content="' + (f'{derive_seed(card.identity):016x}">' if card else "")


def is_page_of(file: Path, card: ModelCard | None = None) -> bool:
    """With no card: of any model."""
    return _mark(card).encode() in file.read_bytes()


def page(account: Account, name: str) -> str:
    template = (files("bodeb.jobs.account") / "page.html").read_text("utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    text = environment.from_string(template).render(
        account=account, name=name, curves=_curves(account), mark=_mark(account.card), longest=LONGEST_REPLY
    )
    return text.encode(errors="replace").decode()  # a folder's name need not be valid Unicode
