"""The account that ends a run, the pull towards the base model, and the clock."""

import itertools
import math
import time

import pytest
import tiny
import torch

import bodeb
from bodeb.corpus import open_corpus
from bodeb.engine.settings import LoadingSettings
from bodeb.models.network import Network
from bodeb.models.rendering import Renderer
from bodeb.replying.account import giving
from bodeb.replying.account.looks import Look, look_at
from bodeb.replying.account.verdicts import verdicts
from bodeb.replying.loading import load_replier
from bodeb.training import language_objective, rehearsal
from bodeb.training.loss import nll_and_logits
from bodeb.training.progress import Validation


@pytest.fixture
def unhurried(monkeypatch):
    """A tenth of a tiny run is no time at all."""
    monkeypatch.setattr(giving, "_SHARE", 1e6)


def warned(nlls, train_nll=2.0, epochs=0.5, halfway=None, before=None, after=None):
    log = [
        Validation(
            step=50 * at,
            epochs=epochs,
            minutes=0,
            tokens=0,
            train_nll=train_nll,
            nll=nll,
            perplexity=math.exp(nll),
        )
        for at, nll in enumerate(nlls)
    ]
    return [
        each.topic
        for each in verdicts(log, halfway, 50, before or Look(), after or Look())
        if each.is_warning
    ]


def test_verdicts_on_the_curve():
    assert warned([3.3, 2.9, 2.85, 2.84, 2.83]) == []
    assert warned([3.3, 3.0]) == warned([3.3, 3.1, 2.9, 2.7, 2.6]) == ["Plateau"]
    assert warned([3.3, 3.0], halfway=3.01) == []
    assert warned([3.3, 3.0, 3.4, 3.8], train_nll=0.3, epochs=20) == ["Overfitting"]
    assert warned([3.3, 3.6, 4.4], train_nll=0.3, epochs=20) == ["Overfitting"]
    assert warned([3.3, 6.5, 6.0], train_nll=6.2, epochs=20) == warned([3.3, 6.0]) == ["Learning"]


def test_verdicts_on_what_was_lost():
    level, able = [3.0, 2.99], Look(prose_perplexity=20, facts_right=20, variety=3.0)
    assert warned(level, before=able, after=Look(None, 0.1, 25, 17, 2.5)) == []
    assert warned(level, before=able, after=Look(None, 0.5, 25, 9, 1.2)) == [
        "Copying",
        "General ability",
        "Variety",
    ]
    assert warned(level, before=able, after=Look(prose_perplexity=90)) == ["General ability"]
    assert (
        warned(level, before=Look(facts_right=3, variety=0.4), after=Look(facts_right=0, variety=0.1)) == []
    )


def test_a_model_that_learns_its_few_lines_by_heart_is_caught(base, unhurried, tmp_path, caplog):
    train = [
        [f"Tell me about {n}.", " ".join(turns[1].split()[:9])]
        for n, turns in enumerate(tiny.dialogues()[:4])
    ]
    corpus = {"train": train, "validation": [["<script>x</script> & you?", "Quite otherwise, thanks."]]}
    bodeb.train(
        corpus,
        tmp_path,
        base=base("gpt2"),
        method="finetune",
        epochs=150,
        learning_rate=1e-2,
        dropout=0,
        validate_every=150,
    )
    page = (tmp_path / "account.html").read_text()
    assert "It overfits" in caplog.text
    assert "It overfits" in page
    assert "It has lost general ability" in page
    assert "It copies its training lines" in page
    assert "&lt;script&gt;x" in page
    assert "<script" not in page


def test_the_page_has_both_models_own_replies(base, sample, tmp_path):
    def run():
        bodeb.train(sample, tmp_path, base=base("llama"), max_steps=3, learning_rate=0.02, batch_tokens=100)
        return (tmp_path / "account.html").read_text()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(giving, "_SHARE", 1e-9)
        assert "Repeat the command" in run()
    accounts, page_of = [], giving.page
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            giving, "page", lambda account, name: accounts.append(account) or page_of(account, name)
        )
        assert "Repeat the command" not in run()
        run()
    (account,) = accounts
    for model, look in ((base("llama"), account.before), (tmp_path, account.after)):
        turns = [each.turns for each in account.shown]
        assert look.replies == bodeb.load(model).replies(turns, mean=True, max_new_tokens=40)
    assert account.before.replies != account.after.replies


def test_a_look_that_runs_out_of_time_leaves_nothing_in_the_engine(base, sample):
    model = load_replier(base("gpt2"), LoadingSettings())
    look = look_at(model, open_corpus(sample).contexts("train", 3), [], deadline=0)
    assert look.ran_out_of_time
    assert not model.tickets and not model.scheduler.waiting


def drift_of(stock, memories):
    """Beside a sequence of its own, as in training."""
    beside = [each.sequence for each in memories]
    _, logits = nll_and_logits(Network(stock), beside[-1:], beside, torch.device("cpu"))
    return rehearsal.drift(logits, memories).item()


def test_the_pull_is_the_kl_from_the_base_model(monkeypatch):
    monkeypatch.setattr(rehearsal, "_KEPT", tiny.VOCABULARY)
    start, tuned = tiny.network("llama"), tiny.network("llama")
    memories = rehearsal.remember(start, Renderer(tiny.tokenizer(tiny.TEMPLATE)), 128, updates=1)
    with torch.no_grad():
        tuned.model.norm.weight.mul_(1.5)
        p, q = (
            torch.cat(
                [
                    each(torch.from_numpy(one.sequence.ids[None, :-1])).logits[0, -len(one.p) :]
                    for one in memories[:3]
                ]
            ).log_softmax(1)
            for each in (start, tuned)
        )
        expected = torch.nn.functional.kl_div(q, p, log_target=True, reduction="batchmean").item()
        assert drift_of(tuned, memories[:3]) == pytest.approx(expected, abs=1e-4)
        assert drift_of(start, memories[:3]) == pytest.approx(0, abs=1e-4)
    assert expected > 0.05


def test_a_chat_model_rehearses_by_default_and_so_stays_nearer_its_base(base, sample, tmp_path):
    memories = rehearsal.remember(
        tiny.plain(base("llama")), Renderer(tiny.tokenizer(tiny.TEMPLATE)), 128, updates=99
    )

    def drift(name, **settings):
        settings |= {"method": "finetune", "max_steps": 12, "batch_tokens": 100, "learning_rate": 3e-3}
        tuned = tiny.plain(bodeb.train(sample, tmp_path / name, base=base("llama"), **settings))
        return drift_of(tuned, memories[90:108])  # which it has not rehearsed

    assert drift("default") < 0.8 * drift("without", rehearsal=0)


@pytest.mark.parametrize("seconds_a_token", [0.002, 0.03])
def test_minutes_bound_the_whole_run_on_a_slow_machine(base, sample, tmp_path, monkeypatch, seconds_a_token):
    """By a clock that only the network's passes advance. At the slower rate, one whole validation would not fit."""
    spent, nll = [0.0], language_objective.nll_and_logits

    def slow(network, sequences, *others):
        spent[0] += (
            sum(len(each.ids) for each in sequences) * seconds_a_token * (3 if network.training else 1)
        )
        return nll(network, sequences, *others)

    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: spent[0] + next(ticks) * 1e-9)
    monkeypatch.setattr(language_objective, "nll_and_logits", slow)
    corpus = {"train": tiny.dialogues(), "validation": tiny.dialogues()}
    bodeb.train(corpus, tmp_path, base=base("gpt2"), minutes=2, batch_tokens=100)
    assert 0.75 * 120 < spent[0] <= 120
