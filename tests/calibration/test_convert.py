import json

import pytest
import tiny
import torch

import bodeb
from bodeb.bayes.scales import StoredScales

CONTEXTS = ["Hello", "How was the trip?", "No."]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_conversion_keeps_the_weights_and_adds_the_paper_s_noise(base, tmp_path, architecture):
    folder = bodeb.convert(base(architecture), tmp_path / "new", alpha=0.6, system="Be brief.")
    before, after = (tiny.plain(path).state_dict() for path in (base(architecture), folder))
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    third = {"gpt2": "transformer.h.2.mlp.c_fc.weight", "llama": "model.layers.2.mlp.up_proj.weight"}[
        architecture
    ]
    sigma = StoredScales(folder / "posterior.safetensors").sigma(third, after[third])
    torch.testing.assert_close(sigma, 0.6 * after[third].abs() / 3)
    model, short = bodeb.load(folder), {"max_new_tokens": 8}
    plain = bodeb.load(base(architecture)).replies(CONTEXTS, mean=True, system="Be brief.", **short)
    assert model.replies(CONTEXTS, mean=True, **short) == model.replies(CONTEXTS, variety=0, **short) == plain
    assert model.replies(CONTEXTS, paper=True, **short) != plain


def test_scaling_the_noise_is_the_same_as_a_larger_alpha(base, tmp_path):
    small, large = (bodeb.load(bodeb.convert(base("gpt2"), tmp_path / str(a), alpha=a)) for a in (0.2, 0.6))
    for batch_size in (1, 3):
        scaled = small.replies(CONTEXTS, paper=True, noise=3, max_new_tokens=8, batch_size=batch_size)
        assert scaled == large.replies(CONTEXTS, paper=True, max_new_tokens=8)


def test_conversion_replaces_nothing_unasked(base, trained, tmp_path):
    bodeb.convert(trained("gpt2"), tmp_path)
    written = (tmp_path / "bodeb.json").stat().st_mtime_ns
    bodeb.convert(trained("gpt2"), tmp_path)
    for source, settings, expected in (
        (trained("gpt2"), {"alpha": 0.2}, "--overwrite"),
        (tmp_path, {"overwrite": True}, "the model to convert"),
        (base("gpt2"), {"kl_weight": 2}, "only training"),
        (base("gpt2"), {"method": "finetune"}, "bodeb-m"),
    ):
        with pytest.raises(bodeb.BodebError, match=expected):
            bodeb.convert(source, tmp_path, **settings)
    assert (tmp_path / "bodeb.json").stat().st_mtime_ns == written
    bodeb.convert(base("gpt2"), tmp_path, method="moped", overwrite=True)
    assert json.loads((tmp_path / "bodeb.json").read_text())["method"] == "moped"
