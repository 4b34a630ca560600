import pytest
import tiny
import torch

import bodeb
from bodeb.replying.model import replier_of
from bodeb.replying.prompting import Prompt
from bodeb.replying.settings import DecodingSettings
from bodeb.support.int8 import Int8Product

CONTEXTS = [turns[:2] for turns in tiny.dialogues("test")[:4]]


def test_a_product_is_close_despite_a_huge_feature_and_ignores_the_other_rows():
    source = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=source) for shape in ((50, 70), (50,), (3, 5, 70)))
    x[..., 0], weight[:, 0], x[0, 1], x[0, 2] = 300, 0, 0, 1e6
    product, expected = Int8Product(weight, bias), torch.nn.functional.linear(x, weight, bias)
    assert ((product(x) - expected).norm(dim=-1) <= 0.02 * expected.norm(dim=-1)).all()
    torch.testing.assert_close(product(x[1, 3:4]), product(x)[1, 3:4])


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "qwen2", "gemma3", "lfm2"])
def test_a_draw_in_8_bits_is_much_nearer_the_same_draw_in_float32_than_the_mean_is(trained, architecture):
    def first_odds(dtype, **settings):
        replier = replier_of(bodeb.load(trained(architecture), device="cpu", dtype=dtype))
        prompts = [Prompt(turns, logprobs=20) for turns in CONTEXTS]
        replies = replier.generate(prompts, DecodingSettings(max_new_tokens=1, **settings))
        return torch.tensor([[odds for _, odds in reply.tokens[0].alternatives] for reply in replies])

    drawn, mean = first_odds("float32", paper=True), first_odds("float32", mean=True)
    moved = (drawn - mean).norm()
    assert (first_odds("int8", paper=True) - drawn).norm() < moved / 3
    assert (first_odds("int8", mean=True) - mean).norm() < moved / 3


def test_a_torch_without_onednn_gets_advice(base, monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", object())
    with pytest.raises(bodeb.BodebError, match=r"needs oneDNN.*--format gguf"):
        bodeb.load(base("gpt2"), device="cpu", dtype="int8")


def test_a_bfloat16_checkpoint_replies_and_measures_in_8_bits(tmp_path):
    tiny.network("llama").bfloat16().save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    model = bodeb.load(
        bodeb.convert(tmp_path / "base", tmp_path / "bot", alpha=0.4), device="cpu", dtype="int8"
    )
    one, other = model.answers(CONTEXTS[0], 2, paper=True, max_new_tokens=6, uncertainty=True)
    assert one.text != other.text
    assert one.uncertainty.epistemic > 0
    assert model.reply(CONTEXTS[0], paper=True, max_new_tokens=6) == one.text
