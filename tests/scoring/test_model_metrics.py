import math

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from tiny import NLI_LABELS

from bodeb.scoring import judges, networks
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.exchange import JudgedReply, tidy
from bodeb.scoring.metrics import coherence
from bodeb.scoring.metrics.entailment import sentences
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply
from bodeb.support.errors import BodebError
from bodeb.support.networks import choose_arithmetic

TEXTS = ["Yes.", "I went to the shop and bought some tea.", "No, thank you. Not today.", ""]


@pytest.fixture
def rated_pairs(monkeypatch):
    """A stub classifier that finds entailment in `yes` and contradiction in `no`, and records what it saw."""
    seen = []

    def logits(self, pairs):
        seen.extend(pairs)
        return [np.array([0.5, "yes" in " ".join(pair), "no" in " ".join(pair).split()]) for pair in pairs]

    monkeypatch.setattr(networks.PairClassifier, "logits", logits)
    return seen


def column(replies, metric, **options):
    return [row[metric] for row in evaluate(replies, [metric], ScoreOptions(**options)).per_reply]


def test_sentences():
    text = 'Mr. Lee left at 9 a.m. today. "Why?" he asked . Fine'
    assert sentences(text) == ["Mr. Lee left at 9 a.m. today.", '"Why?"', "he asked .", "Fine"]


def test_ue_rates_long_sentences_with_the_response_first(scorer, rated_pairs):
    context = ("Thank you. I say yes again. They say yes too.", "We say no way . It is quite plain.")
    options = ScoreOptions(ue_model=scorer(*NLI_LABELS))
    scores = evaluate([Reply(context, "R"), Reply(("Too short.",), "R")], ["ue"], options)
    assert rated_pairs[0] == ("R", "I say yes again.")
    assert len(rated_pairs) == 4
    assert (scores.metrics, scores.left_out) == ({"ue": (1 + 1 - 1 + 0) / 4}, {"ue": 1})


def test_original_ue_sums_over_the_last_four_turns(scorer, rated_pairs):
    replies = [Reply(("no", "yes", "yes. yes.", "maybe", "yes"), "R")]
    options = {"ue_model": scorer(*NLI_LABELS), "ue_form": "original", "ue_order": "context-first"}
    assert column(replies, "ue", **options) == [3]
    assert rated_pairs[0] == ("yes", "R")
    assert column(replies, "ue", **options, ue_aggregate="mean") == [0.75]


def test_unusable_models_and_devices_are_explained(scorer, tmp_path):
    replies = [Reply(("It is a fine day.",), "Yes.")]
    with pytest.raises(BodebError, match="id2label"):
        column(replies, "ue", ue_model=scorer("good", "bad"))
    with pytest.raises(BodebError, match="Could not load"):
        column(replies, "ue", ue_model=str(tmp_path))
    with pytest.raises(BodebError, match="--device cpu"):
        column(replies, "ue", ue_model=scorer(*NLI_LABELS), device="abacus")


def test_batched_classifier_equals_plain_transformers(scorer):
    folder = scorer(*NLI_LABELS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    pairs = [(first, "It is late.") for first in TEXTS]
    expected = [plain(**tokenizer(*pair, return_tensors="pt")).logits[0].tolist() for pair in pairs]
    found = networks.PairClassifier(folder, ScoreOptions(cache=False)).logits(pairs)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_batched_likelihood_equals_the_models_own_loss(base):
    tokenizer = transformers.AutoTokenizer.from_pretrained(base("gpt2"))
    plain = transformers.AutoModelForCausalLM.from_pretrained(base("gpt2"))
    pairs = list(zip(TEXTS[::-1], TEXTS[:3], strict=False))
    found = judges.LanguageModel(base("gpt2"), ScoreOptions(cache=False)).log_likelihoods(pairs)
    for (prefix, continuation), tokens in zip(pairs, found, strict=True):
        start = [tokenizer.eos_token_id, *tokenizer.encode(prefix, add_special_tokens=False)]
        rest = tokenizer.encode(continuation, add_special_tokens=False)
        loss = plain(torch.tensor([start + rest]), labels=torch.tensor([[-100] * len(start) + rest])).loss
        assert (tokens.sum(), len(tokens)) == pytest.approx((-loss.item() * len(rest), len(rest)), rel=1e-4)


def test_bfloat16_likelihoods_survive_logits_far_from_zero(base, tmp_path):
    """As GPT-2's are. Rounded as they stand, these would be out by nats."""
    plain = transformers.AutoModelForCausalLM.from_pretrained(base("gpt2"), tie_word_embeddings=False)
    plain.transformer.ln_f.weight.data[0], plain.transformer.ln_f.bias.data[0] = 0, 1
    plain.lm_head.weight.data = plain.transformer.wte.weight.data * 10
    plain.lm_head.weight.data[:, 0] = -1000
    plain.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(base("gpt2")).save_pretrained(tmp_path)
    pairs = list(zip(TEXTS[::-1], TEXTS[:3], strict=False))
    wide, narrow = (
        judges.LanguageModel(str(tmp_path), ScoreOptions(judge_dtype=name)).log_likelihoods(pairs)
        for name in ("float32", "bfloat16")
    )
    moved = [abs((one - other).mean()) for one, other in zip(wide, narrow, strict=True)]
    assert 0 < max(moved) < 0.1  # and so neither came from the other's cache


def test_the_signature_names_the_arithmetic(scorer):
    options = {"ue_model": scorer(*NLI_LABELS)}
    replies = [Reply(("It is a fine day.",), "Yes.")]
    assert "bfloat16" not in evaluate(replies, ["ue"], ScoreOptions(**options)).signature
    assert "bfloat16" in evaluate(replies, ["ue"], ScoreOptions(**options, judge_dtype="bfloat16")).signature


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_arithmetic_follows_the_processor(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert choose_arithmetic("auto", torch.device("cpu")) == expected


def test_a_text_is_run_once_within_and_across_runs(scorer, monkeypatch, tmp_path):
    monkeypatch.setenv("BODEB_CACHE", str(tmp_path))
    rows, forward = [], networks.Encoder._forward
    monkeypatch.setattr(
        networks.Encoder, "_forward", lambda *a: rows.append(len(a[1]["input_ids"])) or forward(*a)
    )

    def embed(texts, labels=NLI_LABELS):
        return networks.Encoder(scorer(*labels), ScoreOptions()).embed(texts)

    first = embed(["a", "b", "a"])
    np.testing.assert_array_equal(embed(["b", "c", "a"])[[2, 0]], first[:2])
    embed(["a"], ("another", "model"))
    assert rows == [2, 1, 1]

    (tmp_path / "scores" / "outputs.sqlite").write_text("damaged " * 99)
    np.testing.assert_allclose(embed(["a"]), first[:1], atol=1e-5)


def test_vendi_runs_from_one_to_the_number_of_draws(scorer, monkeypatch):
    axes = dict(zip("abc", np.eye(3), strict=True))
    monkeypatch.setattr(networks.Encoder, "embed", lambda self, texts: [axes[text] for text in texts])
    replies = [Reply((texts,), text) for texts in ("aaa", "abc", "aab") for text in texts]
    found = column(replies, "vendi", embedding_model=scorer(*NLI_LABELS))[::3]
    assert found == pytest.approx([1, 3, math.exp(-(2 * math.log(2 / 3) + math.log(1 / 3)) / 3)])


def test_coherence_is_the_same_at_any_batch_size(tiny_judge):
    texts = [*TEXTS, "Tea, tea, tea, tea, tea.", "Would you like tea?", "I would, I would, I do like it."]
    replies = [Reply(("Hello.", "Would you like tea?"), text) for text in texts]
    alone = evaluate(
        replies, ["coherence", "originality"], ScoreOptions(cache=False, batch_tokens=1)
    ).per_reply
    assert column(replies, "coherence", cache=False) == pytest.approx(
        [row["coherence"] for row in alone], abs=1e-4
    )
    assert [row["originality"] for row in alone] == pytest.approx([1, 1, 1, 0, 0, 0, (0.5 - 2 / 7) / 0.4])
    assert [row["coherence"] > 0 for row in alone] == [row["originality"] > 0 for row in alone]


def test_relevance_is_its_documented_formula():
    fit = {
        "bias": -1,
        "terms": [("similarity", 2, None, 0.5), ("reuse", -4, 0.25, None), ("probe", 1, None, None)],
    }
    signals = {"similarity": np.array([0.1, 0.9]), "reuse": np.array([0, 0.5]), "states": np.eye(2)}
    logits = np.array([-1 + 0.2 - 1 + 3, -1 + 1 - 2 + 0.5])
    assert coherence.relevance(signals, fit | {"probe": [3, 0.5]}) == pytest.approx(1 / (1 + np.exp(-logits)))


def test_closeness_to_the_context_earns_nothing_past_its_cap():
    signals = dict.fromkeys(["sense", "surprise", "reuse", "recital", "repeats"], np.zeros(2))
    signals |= {"pmi": np.array([9, 90]), "new_pmi": np.array([9, 90]), "similarity": np.array([0.7, 1])}
    high, higher = coherence.relevance(signals | {"states": np.zeros((2, 1536))}, coherence.fitted())
    assert higher <= high < 1


def test_reuse_and_repeats_count_content_words_by_their_stems():
    exchange = JudgedReply.of(
        Reply(("Can I park here?",), "No, you get ticketed in parking ticketing tickets.")
    )
    content = 6  # no, get, ticketed, parking, ticketing, tickets
    assert (exchange.reuse(), exchange.repeats()) == (1 / (content + 2), 2 / (content + 2))
    assert exchange.recital() == 1 / (8 + 2)  # "you", for "I"
    assert "".join(exchange.reply[at] for at in sorted(exchange.reused_letters())) == "parking"


def test_coherence_with_nothing_for_the_models_to_do(tiny_judge):
    assert column([Reply(("Well?",), ""), Reply((), "No context.")], "coherence") == [0, None]


@pytest.mark.parametrize(
    "text",
    [
        "i ' ll see john at the well - known café , ok ? don ' t be late",
        "I 'll see John at the well-known café , OK ?Do n't be late .",
        "I’LL SEE JOHN AT THE WELL-KNOWN CAFÉ, OK?\nDON’T BE LATE.",
    ],
)
def test_the_judge_reads_cased_and_tokenised_text_alike(text):
    assert tidy(text) == tidy("I'll see John at the well-known café, OK? Don't be late.")


def test_the_real_judge_prefers_the_reply_that_follows():
    names = (coherence.LANGUAGE_MODEL, coherence.YES_NO_MODEL, coherence.ENCODER)
    if not all(isinstance(try_to_load_from_cache(name, "model.safetensors"), str) for name in names):
        pytest.skip("the judge's models have not been downloaded")
    context = ("I'd like a table for tonight.", "Certainly. For how many people?")
    texts = [
        "Four of us, at seven o'clock.",
        "I don't know.",
        "My printer has run out of ink.",
        "so long " * 900,
        "Well, for tonight many, how people certainly, like a table, of course.",
        "Tonight you get tabled in people tabling tables.",
    ]
    good, *bad = column([Reply(context, text) for text in texts], "coherence")
    assert good > max(bad)
    varied = " ".join(f"item {number}," for number in range(300))
    assert 0 <= column([Reply((varied, "<|endoftext|> </s>"), varied[::-1])], "coherence")[0] <= 1


def test_reference_similarity_takes_the_closest_reference(scorer, monkeypatch):
    vectors = {"A.": np.array([1, 0]), "B.": np.array([0.6, 0.8]), "C.": np.array([0, 1])}
    monkeypatch.setattr(networks.Encoder, "embed", lambda self, texts: [vectors[text] for text in texts])
    replies = [Reply((), "a", ("c", "b")), Reply((), "a", ("c",)), Reply((), "a")]
    assert column(replies, "reference_similarity", embedding_model=scorer(*NLI_LABELS)) == [0.6, 0, None]
