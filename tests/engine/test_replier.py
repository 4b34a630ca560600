import pytest
import tiny
import torch

import bodeb
from bodeb.engines.local.stepped import read_by_steps
from bodeb.engines.local.uncertainty import decompose, uncertainty
from bodeb.engines.protocol import Generated, Token
from bodeb.models.line import Line
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.settings import DecodingSettings
from bodeb.support.seeds import derive_seed

CONTEXT = tiny.dialogues("test")[0][:2]
MIXED = [
    {},
    {"paper": True},
    {"mean": True},
    {"variety": 1, "seed": 4},
    {"noise": 2, "top_k": 3, "max_new_tokens": 4},
    {"variety": 0.5, "candidates": 3, "uncertainty": True},
    {"fixed_draw": 2},
    {"paper": True, "noise_seed": 5},
    {"independent": True},
]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_neighbours_with_other_settings_and_a_cancelled_one_change_nothing(trained, architecture):
    model, mixed = bodeb.load(trained(architecture)), [{"max_new_tokens": 9, **each} for each in MIXED]
    alone = [model.reply(CONTEXT, **settings) for settings in mixed]
    replier = replier_of(model)
    doomed = replier.submit(Prompt(["Hello"]), DecodingSettings(paper=True))
    tickets = [replier.submit(Prompt(CONTEXT), DecodingSettings(batch_size=5, **each)) for each in mixed]
    replier.step()
    replier.cancel(doomed)
    while replier.tickets:
        assert doomed not in replier.step()
    assert [ticket.replies[0].text for ticket in tickets] == alone


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "lfm2"])
def test_a_reply_continued_from_its_start_is_the_rest_of_it(base, architecture):
    replier, settings = (
        replier_of(bodeb.load(base(architecture))),
        DecodingSettings(mean=True, max_new_tokens=6),
    )
    (rest,) = replier.generate([Prompt(CONTEXT, begun="Well, I")], settings)
    ids, stock = replier.engine.encode(Prompt(CONTEXT, most_tokens=9)).ids, tiny.plain(base(architecture))
    written = torch.tensor([ids + replier.engine.renderer.encode("Well, I")])
    written = stock.generate(written, max_new_tokens=6, do_sample=False)[0, len(ids) :].tolist()
    assert "Well, I" + rest.text == replier.engine.renderer.decode(written).rstrip()


def test_log_probabilities_are_the_model_s_own_whatever_steers_it(trained):
    model, stock = bodeb.load(trained("gpt2")), tiny.plain(trained("gpt2"))
    settings = DecodingSettings(variety=0.9, repeat_penalty=1.3, max_new_tokens=6)
    (reply,) = replier_of(model).generate([Prompt(CONTEXT, logprobs=400)], settings)
    expected = (
        stock(torch.tensor([replier_of(model).engine.encode(Prompt(CONTEXT)).ids]))
        .logits[0, -1]
        .log_softmax(0)
    )
    found = [value for _, value in reply.tokens[0].alternatives]
    assert found == pytest.approx(expected.sort(descending=True).values.tolist(), abs=1e-4)
    assert all(token.logprob in [value for _, value in token.alternatives] for token in reply.tokens)
    assert "".join(token.text for token in reply.tokens).strip() == reply.text


def test_uncertainty_of_draws_that_agree_and_of_draws_that_are_sure_but_differ():
    flat, opposed = torch.zeros(2, 1, 4), torch.tensor([[[99.0, 0, 0, 0]], [[0, 99.0, 0, 0]]])
    two, four = torch.tensor([2, 4]).log().tolist()
    assert decompose(torch.cat([flat, opposed], 1)).flatten().tolist() == pytest.approx(
        [four, four, 0, two, 0, two]
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "lfm2"])
def test_one_batched_pass_matches_eight_ordinary_models(trained, architecture):
    model, stock = bodeb.load(trained(architecture)), tiny.plain(trained(architecture)).requires_grad_(False)
    replier, reply = replier_of(model), [50, 60, 70]
    asked, draws = Prompt(CONTEXT, most_tokens=8), replier.engine.scheduler.runner.draws.layers
    ids = replier.engine.encode(asked).ids
    found = replier.engine.measured(asked, Generated(tokens=tuple(Token("", id=each) for each in reply)))
    of_reply = [token.uncertainty.epistemic for token in found.tokens]
    each = []
    for number in range(8):
        signs = draws.signs([derive_seed("uncertainty", number)])[0]
        blocks = {
            name: drawn for name, drawn in draws.dense_parameters(signs).items() if "lm_head" not in name
        }
        stock.load_state_dict(blocks, strict=False)
        each.append(stock(torch.tensor([ids + reply])).logits[0].double().softmax(-1).cpu())
    p = torch.stack(each)
    epistemic = (p * (p / p.mean(0)).log()).sum(-1).mean(0).float()  # the mean KL from a draw to the mixture
    assert of_reply == pytest.approx(epistemic[-4:-1].tolist(), abs=1e-4)
    turn = replier.engine.renderer.encode(CONTEXT[-1])[-32:]
    start = max(at for at in range(len(ids)) if ids[at : at + len(turn)] == turn)
    of_turn = epistemic[start - 1 :][: len(turn)].mean().item()
    assert found.context_uncertainty.epistemic == pytest.approx(of_turn, abs=1e-4)
    assert min(of_reply) > 0.001


def test_a_long_reply_read_in_several_passes_measures_the_same(trained, monkeypatch):
    text = (replier_of(bodeb.load(trained("gpt2"))).engine.scheduler.runner, [5, 6], [7, 8, 9], 0)
    expected = uncertainty(*text)
    monkeypatch.setattr("bodeb.engines.local.uncertainty._LOGITS_AT_ONCE", 9)
    torch.testing.assert_close(uncertainty(*text), expected, atol=1e-5, rtol=0)


def test_reading_by_steps_matches_reading_in_one_pass(base, tmp_path):
    model = bodeb.load(bodeb.convert(base("gpt2"), tmp_path, layers="attn,fc", alpha=0.4))
    runner = replier_of(model).engine.scheduler.runner
    lines = [Line([5, 6, 7], seed, 1.0, 3, [8, 9, 10]) for seed in range(3)]
    with torch.inference_mode():
        torch.testing.assert_close(read_by_steps(runner, lines), runner.read(lines), atol=1e-4, rtol=0)


@pytest.mark.parametrize("context", ["Hello there", "", "a", "a " * 99])
def test_a_model_with_no_noise_has_no_epistemic_uncertainty(base, context):
    one, other = bodeb.load(base("gpt2")).answers(
        context, 2, mean=True, temperature=1, max_new_tokens=5, uncertainty=True
    )
    assert one.text != other.text
    assert one.uncertainty.epistemic == pytest.approx(0, abs=1e-9)
    totals = [token.uncertainty.total for token in one.tokens]
    assert one.uncertainty.total == pytest.approx(sum(totals) / len(totals))
    assert min(totals) > 0
