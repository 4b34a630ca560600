"""Training as a user runs it: with an account at its end, which takes at most a tenth of the time."""

import math
import time
from pathlib import Path

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ACCOUNT, LOG, ModelCard
from bodeb.replying.account.account import Account, account_of
from bodeb.replying.account.page import page
from bodeb.support.files import write_text
from bodeb.support.terminal import log
from bodeb.training.clock import Clock
from bodeb.training.settings import TrainingSettings
from bodeb.training.train import train

_SHARE = 0.09
_MOST_SET_ASIDE = 90.0
_UNFINISHED = '<meta name="whole" content="False">'


def train_and_account(
    corpus: Corpus,
    out: Path,
    groups: tuple[TrainingSettings, BayesSettings | None, BaselineSettings | None],
    overwrite: bool,
    began: float,
) -> ModelCard:
    """`began` is by `time.monotonic`. On a finished model, it completes an account that had run out of time."""
    settings, bayes, baseline = groups
    budget = 60 * (settings.minutes or math.inf)
    clock = Clock(began, set_aside=min(_SHARE * budget, _MOST_SET_ASIDE))
    card = train(corpus, out, settings, bayes, overwrite, baseline, clock)
    if clock.spent_before is not None:
        spent = clock.spent_before + time.monotonic() - began
        seconds = min(_SHARE * spent, budget - spent)
    elif (out / ACCOUNT).exists() and _UNFINISHED in (out / ACCOUNT).read_text("utf-8"):
        seconds = math.inf
    else:
        return card
    if clock.is_main and (out / LOG).exists():
        account = account_of(out, card, corpus.for_training(), seconds, clock.loading)
        write_text(out / ACCOUNT, page(account, out.resolve().name))
        _tell(account, out)
    return card


def _tell(account: Account, out: Path) -> None:
    for look, when in ((account.before, "Before"), (account.after, "After")):
        if look.replies:
            log.info("%s, it answered %r with %r", when, account.shown[0].turns[-1][-120:], look.replies[0])
    for verdict in account.verdicts:
        (log.warning if verdict.is_warning else log.info)("%s", verdict.says)
    if not account.is_whole:
        log.info(
            "The other checks would have taken more than a tenth of the run. Repeat the command to have them."
        )
    log.info("The account, with loss curves and replies, is %s", out / ACCOUNT)
