import pytest
import tiny
import torch

from bodeb.baselines import class_of
from bodeb.baselines.batch import Batch, History
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.methods import METHODS


@pytest.fixture
def build():
    """A method's network at a width of 16, untrained, with dropout off."""

    def network(method, architecture="gpt2", **own):
        kind = class_of(method)
        preset = kind.presets["small"]
        flags = {key: value for key, value in preset.flags.items() if key in BaselineSettings.model_fields}
        settings = BaselineSettings(**flags | own)
        widths = dict.fromkeys(preset.shape.widths, 16)
        shape = preset.shape.model_copy(update={"widths": widths, "vocabulary": 40, "layers": 2})
        if not METHODS[method].from_scratch:
            return kind(shape, settings, tiny.network(architecture), 0).eval()
        torch.manual_seed(0)
        return kind(shape, settings).eval()

    return network


@pytest.fixture
def batch():
    """Of dialogues given as lists of turns without their end token, 0. The last turn of each is the reply."""

    def of(*dialogues):
        histories = [History([[*turn, 0] for turn in turns], [len(turns) - 1]) for turns in dialogues]
        return Batch(histories, torch.device("cpu"))

    return of
