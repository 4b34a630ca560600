"""The account that ends a run, the pull towards the base model, and the clock."""

import html
import itertools
import math
import re
import shlex
import time
from unittest.mock import Mock

import pytest
import tiny
import torch

import bodeb
from bodeb.cli.main import main
from bodeb.corpus import Context
from bodeb.jobs.account import run as giving
from bodeb.jobs.account.facts import facts_to_ask
from bodeb.jobs.account.looks import Look
from bodeb.jobs.account.verdicts import checks
from bodeb.models.network import Network
from bodeb.models.rendering import Renderer
from bodeb.training import language_objective, rehearsal
from bodeb.training.loss import nll_and_logits
from bodeb.training.progress import Validation


def page_of(folder):
    return folder.with_name(f"{folder.name}.account") / "account.html"


def warned(nlls, train_nll=2.0, epochs=0.5, before=None, after=None):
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
    return [each.topic for each in checks(log, 50, before or Look(), after or Look()) if each.is_warning]


def test_verdicts_on_the_curve():
    assert warned([3.3, 2.9, 2.85, 2.84, 2.83]) == []
    assert warned([3.3, 3.0]) == warned([3.3, 3.1, 2.9, 2.7, 2.6]) == ["Plateau"]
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


def test_a_model_that_learns_its_few_lines_by_heart_is_caught(base, tmp_path, caplog):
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
    page = page_of(tmp_path).read_text()
    assert "It overfits" in caplog.text
    assert "It overfits" in page
    assert "It has lost general ability" in page
    assert "It copies its training lines" in page
    assert "&lt;script&gt;x" in page
    assert "<script" not in page


SHOP = [[f"Hello {n}, when do you open?", "We open at 9:30 in Leeds."] for n in range(20)]


def test_one_short_run_gives_a_whole_account_with_both_models_replies(base, tmp_path, monkeypatch, caplog):
    accounts, page = [], giving.page
    monkeypatch.setattr(giving, "page", lambda account, name: accounts.append(account) or page(account, name))
    for _ in range(2):
        bodeb.train(SHOP, tmp_path, base=base("llama"), max_steps=2, learning_rate=0.003, batch_tokens=100)
    (account,) = accounts
    for model, look in ((base("llama"), account.before), (tmp_path, account.after)):
        turns = [each.turns for each in account.questions.held_out]
        assert look.replies == bodeb.load(model).replies(turns, mean=True, max_new_tokens=48)
        assert look.variety is not None
    assert account.before.replies != account.after.replies
    assert "it gives 0 of 2" in caplog.text
    assert "belong in a prompt" in caplog.text
    assert account.next_step[1] == f'bodeb chat {tmp_path} --system "$(cat facts.txt)"'


def test_a_run_that_worked_says_so_first(base, tmp_path):
    settings = {
        "method": "finetune",
        "max_steps": 40,
        "learning_rate": 0.01,
        "dropout": 0,
        "batch_tokens": 100,
    }
    text = page_of(bodeb.train(SHOP, tmp_path, base=base("gpt2"), **settings)).read_text()
    closeness, facts = re.findall(r"<li class=\"\">(.*)</li>", text)[:2]
    assert closeness.startswith("Held-out replies are closer") and "share 100% of their words" in closeness
    assert facts.startswith("It has learnt the facts") and "2 of 2" in facts


def test_the_advice_to_train_for_longer_can_be_followed(base, tmp_path, caplog):
    (file := tmp_path / "my chats.tsv").write_text("".join(f"Is it {n}?\tno, it is not\n" for n in range(30)))
    settings = {"max_steps": 2, "learning_rate": 0.003, "layers": ["attn", "fc"], "resplit": True}
    out = bodeb.train(file, tmp_path / "bot", base=base("gpt2"), **settings)
    command = html.unescape(re.search("<code>(.*)</code>", page_of(out).read_text())[1])
    main(shlex.split(command)[1:])
    assert "6 updates" in page_of(out).read_text()


def test_facts_are_what_the_context_does_not_supply():
    def said(question, reply):
        return Context((question,), reply, "")

    trained_on = [
        said("Where?", "Write to help@sofa.example, or call 0113 496 0000."),
        said("Is order 77 late?", "Order 77 comes from Upper Mill at 6:30."),
        said("When?", "At 6:30."),
    ]
    facts = facts_to_ask(trained_on, [said("What time?", "By 6:30, for 5 days.")], 9)
    assert [fact.text for fact in facts] == ["6:30", "help@sofa.example", "0113 496 0000", "Upper Mill"]
    assert facts[0].context.turns == ("What time?",)
    assert [facts[0].is_in(reply) for reply in ("At 6:30.", "6:30pm", "16:30", "6:305")] == [
        True,
        True,
        False,
        False,
    ]


def test_a_rerun_writes_the_account_that_a_killed_run_did_not(base, tmp_path, monkeypatch):
    bodeb.train(SHOP, tmp_path, base=base("gpt2"), max_steps=1)
    with monkeypatch.context() as patch:
        patch.setattr(giving, "account_of", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            bodeb.train(SHOP, tmp_path, base=base("gpt2"), max_steps=2, overwrite=True)
    bodeb.train(SHOP, tmp_path, base=base("gpt2"), max_steps=2)
    assert "2 updates" in page_of(tmp_path).read_text()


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
    assert 0.5 * 120 < spent[0] <= 120
