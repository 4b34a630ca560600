"""An account as a page that loads nothing from outside. Users' text reaches it only through escaping."""

import io
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bodeb.replying.account.account import Account


def _curves(account: Account) -> str:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes, log, best = figure.add_subplot(), account.log, account.card.training["best"]
    axes.plot([row.step for row in log], [row.nll for row in log], "o-", color="#0072b2", label="Validation")
    trained = [(row.step, row.train_nll) for row in log[1:]]
    axes.plot(*zip(*trained, strict=True), "s--", color="#d55e00", label="Training, with its noise")
    axes.axvline(best["step"], color="#868e99", linewidth=1, label="Kept")
    axes.set(xlabel="Updates", ylabel="Loss, in nats a token")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.hashsalt": "bodeb", "svg.fonttype": "none"}):
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def page(account: Account, name: str) -> str:
    template = (files("bodeb.replying.account") / "page.html").read_text("utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    text = environment.from_string(template).render(account=account, name=name, curves=_curves(account))
    return text.encode(errors="replace").decode()  # a folder's name need not be valid Unicode
