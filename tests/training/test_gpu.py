"""What only a CUDA device can show. The other tests also run there when there is one."""

import pytest
import tiny
import torch

import bodeb
from bodeb.corpus import open_corpus
from bodeb.engine.graphed import GraphedRunner
from bodeb.models.methods import settings_for
from bodeb.models.processes import Processes
from bodeb.models.rendering import Renderer
from bodeb.training.learner import Learner
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import tokenise

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma2"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_the_gradient_is_the_cpu_s(sample, architecture, dtype, tolerance):
    store = tokenise(open_corpus(sample), "train", Renderer(tiny.tokenizer()), 128, None)
    found = []
    for settings in (
        TrainingSettings(device="cpu", dropout=0),
        TrainingSettings(device="cuda", dropout=0, dtype=dtype),
    ):
        learner = Learner(
            tiny.network(architecture), settings, settings_for("finetune", None), Processes(settings.device)
        )
        learner.accumulate([store[i] for i in range(8)], 0, 0.0)
        found.append(torch.cat([p.grad.flatten().cpu() for p in learner.trained.values()]))
    assert (found[1] - found[0]).norm() / found[0].norm() < tolerance


def test_decoding_steps_never_wait_for_the_host(trained, monkeypatch):
    replay, steps = GraphedRunner._replay, []

    def strictly(self, span):
        steps.append(span in self._graphs)
        torch.cuda.set_sync_debug_mode("error" if steps[-1] else "default")
        try:
            replay(self, span)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(GraphedRunner, "_replay", strictly)
    bodeb.load(trained("gpt2")).replies(["Hello", "Goodbye"], max_new_tokens=20, top_p=0.9)
    assert sum(steps) == len(steps) - 1 > 0
