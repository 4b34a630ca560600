"""What one update sees, and the gradient that it makes."""

from collections import Counter
from itertools import islice, takewhile

import numpy as np
import pytest
import tiny
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import open_corpus
from bodeb.models.methods import settings_for
from bodeb.models.rendering import Renderer
from bodeb.support.errors import BodebError
from bodeb.training import batches
from bodeb.training.hardware import Hardware
from bodeb.training.language_objective import LanguageObjective, kl_weight
from bodeb.training.objective import Stage
from bodeb.training.progress import Progress
from bodeb.training.settings import TrainingSettings
from bodeb.training.start import set_dropout
from bodeb.training.tokens import tokenise
from bodeb.training.trainer import Trainer

TOKENIZER = tiny.tokenizer()
RENDERER = Renderer(TOKENIZER)
REPLIES = Counter(turn for turns in tiny.dialogues() for turn in turns[1:])


@pytest.fixture
def store(sample):
    return tokenise(open_corpus(sample), "train", RENDERER, 512, None)


def trainer(architecture, method="bodeb-m", bayes=None, device="cpu", **settings):
    settings, stock = TrainingSettings(method=method, device=device, **settings), tiny.network(architecture)
    set_dropout(stock, 0.0)
    hardware = Hardware(settings)
    return Trainer(
        LanguageObjective(stock, settings, settings_for(method, bayes), hardware), settings, hardware
    )


def gradients(one, sequences, weight):
    one.objective.kl_weight = weight
    one.accumulate(sequences, Stage(0, 0.0))
    return {name: p.grad.clone() for name, p in one.trained.items()}


def replies_in(update):
    text = "".join(TOKENIZER.decode(s.ids[s.scored]) for s in update.read())
    return text.split(tiny.EOS)[:-1]


@pytest.mark.parametrize("style", ["chat", "eos"])
def test_a_long_system_prompt_stays_whole_and_a_reply_that_cannot_fit_is_counted(style, caplog):
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)
    renderer, system = Renderer(tokenizer, style), "We open at nine, and close at five. " * 8
    limit, message = len(renderer.encode(system)) + 70, "~" * 40  # which takes over half of what is left
    turns = ["Hello.", "Hi.", message, "Yes.", "~" * 80, "No.", "Tea?", "Please."]
    roles = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
    corpus = open_corpus({"train": [roles], "validation": [["a", "b"]]})
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        store = tokenise(corpus, "train", renderer, limit, system)
        assert "1 of the train split's replies are skipped" in caplog.text
    shown = [(renderer.decode(one.ids), renderer.decode(one.ids[one.scored])) for one in store]
    assert len(renderer.encode(system)) > limit // 2
    assert all(system.strip() in text for text, _ in shown)
    assert all(message in text for text, scored in shown if "Yes." in scored)
    learnt = "".join(scored for _, scored in shown)
    assert [reply for reply in turns[1::2] if reply in learnt] == ["Hi.", "Yes.", "Please."]
    with pytest.raises(BodebError, match=r"no reply to predict.*raise --context-limit"):
        tokenise(corpus, "train", renderer, limit - 70, system)


def test_an_epoch_scores_every_reply_once(store):
    for updates in (batches.by_tokens(store, 3000, 1), batches.by_replies(store, 64, RENDERER.separators, 1)):
        epoch = [replies_in(update) for update in takewhile(lambda u: u.epochs_done <= 1, updates)]
        assert Counter(reply for replies in epoch for reply in replies) == REPLIES
    assert {len(replies) for replies in epoch[:-1]} == {64}


def test_shuffled_replies_come_once_an_epoch_each_after_its_own_context(store):
    updates = batches.by_shuffled_replies(store, 64, RENDERER.separators, 1)
    epoch = [update.read() for update in takewhile(lambda u: u.epochs_done <= 1, updates)]
    assert {len(sequences) for sequences in epoch[:-1]} == {64}
    read = Counter((RENDERER.decode(s.ids), RENDERER.decode(s.ids[s.scored])) for one in epoch for s in one)
    assert read == Counter(
        ("".join(turns[: n + 1]), turns[n]) for turns in tiny.dialogues() for n in range(1, len(turns))
    )


def test_padded_windows_hold_the_whole_dialogue_at_varying_places_among_corpus_text():
    few = [[f"Question {n}?", f"Answer {n}."] for n in range(5)]
    corpus = open_corpus({"train": few, "validation": few})
    store = tokenise(corpus, "train", Renderer(tiny.tokenizer(), "tabs"), None, None)
    lines, openings = ["\t".join(turns) for turns in few], set()
    updates = batches.by_padded_dialogues(store, 5 * 24, 24, 0)
    for epoch, update in enumerate(islice(updates, 10), 1):
        windows = update.read()
        assert update.epochs_done == epoch
        assert all(len(window.ids) == 24 and window.scored[1:].all() for window in windows)
        texts = [TOKENIZER.decode(window.ids).split("\n") for window in windows]
        assert sorted(dialogue for _, dialogue, _ in texts) == lines
        for before, _, after in texts:
            assert any(line.endswith(before) for line in lines) and any(
                line.startswith(after) for line in lines
            )
            openings.add(len(before))
    assert len(openings) > 3


def test_chunks_are_random_spans_of_the_tab_and_newline_text(sample):
    tokenizer = tiny.tokenizer()
    store = tokenise(open_corpus(sample), "train", Renderer(tokenizer, "tabs"), None, None)
    text = (tiny.SAMPLE / "train.tsv").read_text()
    assert tokenizer.decode(store.span(0, store.total_tokens).ids) == text
    chunks = [chunk for update in islice(batches.by_chunks(store, 256, 64, 0), 5) for chunk in update.read()]
    assert len({text.index(tokenizer.decode(chunk.ids)) for chunk in chunks}) == 20
    assert all(len(chunk.ids) == 64 and chunk.scored.sum() == 63 for chunk in chunks)


def test_the_token_cache_is_reused_only_for_the_same_text_and_tokenizer(sample, store, monkeypatch):
    other = tokenise(open_corpus(sample), "train", Renderer(tiny.tokenizer(tiny.TEMPLATE)), 512, None)
    assert other.total_tokens > store.total_tokens
    monkeypatch.setattr(Renderer, "render", lambda *_: pytest.fail("tokenised again"))
    assert np.array_equal(tokenise(open_corpus(sample), "train", RENDERER, 512, None).lengths, store.lengths)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
@pytest.mark.parametrize("lora", [{}, {"lora_rank": 2}])
def test_accumulation_and_recomputation_leave_the_gradient_unchanged(store, architecture, lora):
    sequences = [store[i] for i in range(8) if len(store[i].ids) <= 128]
    whole = gradients(trainer(architecture, **lora), sequences, 0.01)
    for other in ({"micro_batch_tokens": 1}, {"micro_batch_tokens": 300, "activation_checkpointing": True}):
        torch.testing.assert_close(gradients(trainer(architecture, **lora, **other), sequences, 0.01), whole)


@pytest.mark.parametrize(("scaling", "reduce"), [("elbo", torch.sum), ("tensor-mean", torch.mean)])
def test_the_kl_enters_the_gradient_once_at_its_weight(store, scaling, reduce):
    one, sequences = (
        trainer("gpt2", "moped", BayesSettings(kl_scaling=scaling), micro_batch_tokens=1),
        [store[0], store[1]],
    )
    layer = one.objective.network.blocks[1].mlp.c_fc
    centre = layer.weight.detach().clone()
    layer.weight.data += 0.3
    kl = reduce(kl_divergence(Normal(layer.weight, softplus(layer.weight_rho)), Normal(centre, 1.0)))
    without, including = gradients(one, sequences, 0.0), gradients(one, sequences, 2.0)
    names = ["transformer.h.1.mlp.c_fc.weight", "transformer.h.1.mlp.c_fc.weight_rho"]
    expected = torch.autograd.grad(2 * kl, [layer.weight, layer.weight_rho])
    torch.testing.assert_close(
        [including[name] - without[name] for name in names], expected, atol=1e-6, rtol=1e-4
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_an_adapter_s_kl_gradient_is_that_of_the_whole_kl(store, architecture):
    one = trainer(architecture, "moped", BayesSettings(kl_scaling="elbo"), lora_rank=2)
    for parameter in one.trained.values():
        parameter.data.normal_(0, 0.1)
    changes = [
        one.objective.network.stock.get_submodule(name[:-7]).get_delta_weight("default")
        for name in one.objective._adapters.factors
    ]
    expected = torch.autograd.grad(
        sum(change.square().sum() / 2 for change in changes), list(one.trained.values())
    )
    without, including = gradients(one, [store[0]], 0.0), gradients(one, [store[0]], 1.0)
    torch.testing.assert_close(
        [including[name] - without[name] for name in one.trained], expected, atol=1e-5, rtol=1e-4
    )


def test_the_elbo_spreads_the_kl_over_the_corpus_s_scored_tokens(store):
    tokens = sum(count * (len(TOKENIZER.encode(reply)) + 1) for reply, count in REPLIES.items())
    assert kl_weight(BayesSettings(kl_weight=3), TrainingSettings(), store) == 3 / tokens
    assert (
        kl_weight(BayesSettings(kl_scaling="tensor-mean"), TrainingSettings(batch_replies=16), store)
        == 1 / 16
    )


def test_weight_decay_leaves_rho_alone(store):
    after = []
    for decay in (0.0, 50.0):
        one = trainer("gpt2", weight_decay=decay)
        one.update([store[0]], Stage(0, 0.01))
        after.append(one.objective.network.blocks[0].mlp.c_fc)
    assert torch.equal(after[0].weight_rho, after[1].weight_rho)
    assert not torch.allclose(after[0].weight, after[1].weight)


def test_the_learning_rate_warms_up_holds_and_cools():
    factors = [
        Progress(run={}, step=step).rate_factor(TrainingSettings(max_steps=200)) for step in range(200)
    ]
    expected = [min((step + 1) / 10, 1, (200 - step) / 60) for step in range(200)]
    assert factors == pytest.approx(expected)
