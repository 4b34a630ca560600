"""Names, revisions, a checkpoint's own code, and what makes one model another."""

import io
import json

import httpx2
import pytest
import tiny
import transformers
from huggingface_hub import constants, errors

import bodeb
from bodeb.cli.main import main
from bodeb.models.pretrained import load_config
from bodeb.support.settings import TRUST_VARIABLE

OWN_CODE = """
from pathlib import Path
from transformers import GPT2Config, GPT2LMHeadModel

Path({ran!r}).touch()

class OwnConfig(GPT2Config):
    model_type = "own"

class OwnModel(GPT2LMHeadModel):
    config_class = OwnConfig
"""


def test_a_checkpoints_code_runs_only_with_the_flag(tmp_path, monkeypatch, capsys):
    folder, ran = tiny.save(tmp_path / "model", "gpt2"), tmp_path / "ran"
    (folder / "own.py").write_text(OWN_CODE.format(ran=str(ran)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv(TRUST_VARIABLE, "0")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n" * 3))
    with pytest.raises(SystemExit):
        main(["chat", str(folder)])
    assert "--trust-remote-code" in capsys.readouterr().err and not ran.exists()
    main(["chat", str(folder), "--trust-remote-code", "--max-new-tokens", "2"])
    assert ran.exists() and capsys.readouterr().out.strip()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "Check the spelling"),
        (errors.RevisionNotFoundError, "no such revision"),
        (errors.LocalEntryNotFoundError, "cannot be reached"),
    ],
)
def test_each_fault_of_the_hub_has_its_own_advice(monkeypatch, fault, message):
    def refuse(pretrained_model_name_or_path, revision, **_):
        assert (pretrained_model_name_or_path, revision) == ("someone/model", "refs/pr/1")
        raise OSError("as transformers wraps it") from fault.__new__(fault)

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", refuse)
    with pytest.raises(bodeb.BodebError, match=message):
        bodeb.load("someone/model@refs/pr/1")


@pytest.mark.parametrize(
    ("status", "said", "advice"),
    [
        (
            403,
            "Please enable access to public gated repositories in your fine-grained token settings.",
            "read access",
        ),
        (401, "Invalid credentials in Authorization header", "has expired"),
        (401, "User Access Token 'laptop' is expired", "has expired"),
        (404, "Repository not found", "Check the"),
    ],
)
def test_a_refused_token_is_named_as_the_cause(monkeypatch, tmp_path, status, said, advice):
    def refuse(_, request):
        return httpx2.Response(status, headers={"X-Error-Message": said}, request=request)

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", refuse)
    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(bodeb.BodebError, match=advice):
        load_config("someone/model")


def test_replies_are_not_resumed_in_another_precision_or_with_other_weights(sample, tmp_path):
    folder, out = tiny.save(tmp_path / "model", "gpt2"), tmp_path / "replies.jsonl"

    def generate(**settings):
        bodeb.generate(folder, sample, out, limit=2, max_new_tokens=2, device="cpu", **settings)

    generate()
    generate(dtype="float32")
    for dtype in ("bfloat16", "int8"):
        with pytest.raises(bodeb.BodebError, match="not written by this model"):
            generate(dtype=dtype)
    stock = tiny.network("gpt2")
    stock.transformer.h[1].mlp.c_fc.weight.data *= 1.001
    stock.save_pretrained(folder)
    with pytest.raises(bodeb.BodebError, match="not written by this model"):
        generate()
