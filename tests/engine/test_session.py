import pytest
import tiny
import torch

import bodeb
from bodeb.engine.line_draws import Sharing
from bodeb.engine.rows import Request
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.uncertainty import decompose, read_by_steps
from bodeb.models.protocol import Line
from bodeb.replying.messages import Prompt
from bodeb.replying.model import open_session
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
]


def drained(session):
    final = {}
    while session.busy:
        final |= dict(session.step())
    return final


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_neighbours_with_other_settings_and_a_cancelled_one_change_nothing(trained, architecture):
    model, mixed = bodeb.load(trained(architecture)), [{"max_new_tokens": 9, **each} for each in MIXED]
    alone = [model.reply(CONTEXT, **settings) for settings in mixed]
    session = open_session(model, DecodingSettings(batch_size=5))
    doomed = session.submit(Prompt(["Hello"]), DecodingSettings(paper=True))
    numbers = [session.submit(Prompt(CONTEXT), DecodingSettings(**settings)) for settings in mixed]
    early = dict(session.step())
    session.cancel(doomed)
    later = drained(session)
    assert doomed not in later
    assert [(early | later)[number].text for number in numbers] == alone
    assert session.running == session.waiting == 0


def test_log_probabilities_are_the_model_s_own_whatever_steers_it(trained):
    model, stock = bodeb.load(trained("gpt2")), tiny.plain(trained("gpt2"))
    session = open_session(model, DecodingSettings())
    session.submit(Prompt(CONTEXT), DecodingSettings(variety=0.9, mean=True, max_new_tokens=6), logprobs=400)
    (reply,) = drained(session).values()
    expected = stock(torch.tensor([model._parts.encode(Prompt(CONTEXT), 6)[0]])).logits[0, -1].log_softmax(0)
    found = [value for _, value in reply.tokens[0].alternatives]
    assert found == pytest.approx(expected.sort(descending=True).values.tolist(), abs=1e-4)
    assert all(token.logprob in [value for _, value in token.alternatives] for token in reply.tokens)
    assert "".join(token.text for token in reply.tokens).strip() == reply.text


def test_genericness_is_how_little_the_context_adds(base):
    model, stock = bodeb.load(base("gpt2")), tiny.plain(base("gpt2"))
    (answer,) = model.answers(CONTEXT, max_new_tokens=1)
    in_context, alone = (
        stock(torch.tensor([ids])).logits[0, -1].log_softmax(0)
        for ids in model._parts.encode(Prompt(CONTEXT), 1)
    )
    token = in_context.masked_fill(model._parts.engine.vocabulary.unfit_to_open.cpu(), -99).argmax()
    assert answer.genericness == pytest.approx((alone[token] - in_context[token]).item() / 2**0.5, abs=1e-4)


def test_uncertainty_of_draws_that_agree_and_of_draws_that_are_sure_but_differ():
    flat, opposed = torch.zeros(2, 1, 4), torch.tensor([[[99.0, 0, 0, 0]], [[0, 99.0, 0, 0]]])
    two, four = torch.tensor([2, 4]).log().tolist()
    assert decompose(torch.cat([flat, opposed], 1)).flatten().tolist() == pytest.approx(
        [four, four, 0, two, 0, two]
    )


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "opt"])
def test_one_batched_pass_matches_eight_ordinary_models(trained, architecture):
    model, stock = bodeb.load(trained(architecture)), tiny.plain(trained(architecture)).requires_grad_(False)
    parts, reply = model._parts, [50, 60, 70]
    (ids, bare), draws = parts.encode(Prompt(CONTEXT), 8), parts.engine.speaker.draws
    request = Request(ids, 0, 0, 8, bare_prompt=bare)
    of_context, of_reply = parts.measure(request, CONTEXT[-1], reply, DecodingSettings())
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
    torch.testing.assert_close(of_reply[:, 2].cpu(), epistemic[-4:-1], atol=1e-4, rtol=0)
    turn = parts.renderer.encode(CONTEXT[-1])[-32:]
    start = max(at for at in range(len(ids)) if ids[at : at + len(turn)] == turn)
    torch.testing.assert_close(of_context[:, 2].cpu(), epistemic[start - 1 :][: len(turn)], atol=1e-4, rtol=0)
    assert of_reply[:, 2].min() > 0.001


def test_a_long_reply_read_in_several_passes_measures_the_same(trained, monkeypatch):
    engine, text = bodeb.load(trained("gpt2"))._parts.engine, ([5, 6], [7, 8, 9], DecodingSettings())
    expected = engine.uncertainty(*text)
    monkeypatch.setattr("bodeb.engine.engine._LOGITS_AT_ONCE", 9)
    torch.testing.assert_close(engine.uncertainty(*text), expected, atol=1e-5, rtol=0)


def test_reading_by_steps_matches_reading_in_one_pass(base, tmp_path):
    speaker = bodeb.load(
        bodeb.convert(base("gpt2"), tmp_path, layers="attn,fc", alpha=0.4)
    )._parts.engine.speaker
    lines = [Line([5, 6, 7], seed, 1.0, 3, seed, [8, 9, 10]) for seed in range(3)]
    with torch.inference_mode():
        stepped = read_by_steps(speaker.stepper(3, Sharing()), lines)
        torch.testing.assert_close(stepped, speaker.read(lines, Sharing()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("context", ["Hello there", "", "a", "word " * 500])
def test_a_model_with_no_noise_has_no_epistemic_uncertainty(base, context):
    one, other = bodeb.load(base("gpt2")).answers(context, 2, temperature=1, max_new_tokens=5)
    assert one.text != other.text
    assert one.uncertainty.epistemic == pytest.approx(0, abs=1e-9)
    totals = [token.uncertainty.total for token in one.tokens]
    assert one.uncertainty.total == pytest.approx(sum(totals) / len(totals))
    assert min(totals) > 0
