"""Training as a user runs it: with an account at its end, which says whether it worked and what to run next."""

from pathlib import Path

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.jobs.account.account import TOKENS, account_of
from bodeb.jobs.account.page import is_page_of, page
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import ACCOUNT, ModelCard, account_folder
from bodeb.models.migrations import remove_account_from
from bodeb.support.files import check_output, write_text
from bodeb.support.terminal import log
from bodeb.training.clock import Clock
from bodeb.training.progress import read_log
from bodeb.training.settings import TrainingSettings
from bodeb.training.train import train


def train_and_account(
    corpus: Corpus,
    out: Path,
    groups: tuple[TrainingSettings, BayesSettings | None, BaselineSettings | None],
    overwrite: bool,
    began: float,
) -> ModelCard:
    """`began` is by `time.monotonic`. A finished model that lacks its account gets one."""
    settings, bayes, baseline = groups
    if (file := account_folder(out) / ACCOUNT).exists():
        check_output(file, [corpus.name], is_page_of)
    clock = Clock(began, tokens_after=TOKENS)
    card = train(corpus, out, settings, bayes, overwrite, baseline, clock)
    if not clock.is_main or not read_log(out):
        return card
    if not (file.exists() and is_page_of(file, card)):
        flags: dict[str, object] = {"out": out}
        for group in filter(None, (*groups, corpus.options)):
            flags |= group.model_dump(exclude_unset=True, exclude_none=True)
        account = account_of(out, card, clock.base, corpus, flags)
        write_text(account_folder(out, make=True) / ACCOUNT, page(account, out.resolve().name))
        remove_account_from(out)
        for verdict in account.answers:
            (log.warning if verdict.is_warning else log.info)("%s", verdict.says)
        log.info("%s: %s", *account.next_step)
        for verdict in account.checks:
            if verdict.is_warning:
                log.warning("%s", verdict.says)
    log.info("The account, which quotes the corpus and so lies outside the model's folder, is %s", file)
    return card
