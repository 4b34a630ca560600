"""What only a CUDA device can show. The other tests also run there when there is one."""

import pytest
import torch

import bodeb
from bodeb.engine.graphed import GraphedRunner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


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
