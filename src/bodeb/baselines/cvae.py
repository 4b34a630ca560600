"""The CVAE of Zhao, Zhao and Eskenazi, on one pretrained causal LM that both encodes and decodes.

A projection of the latent is added to every input embedding. The folder is the LM's, with a side file for the rest.
"""

from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from bodeb.baselines import stored
from bodeb.baselines.base import Preset, Readout, Sizes, State, token_nll
from bodeb.baselines.batch import Batch, contexts, joined
from bodeb.baselines.latent import DiagonalGaussian, GaussianNetwork, Latent
from bodeb.baselines.noise import LineNoise, Noise
from bodeb.baselines.ragged import Texts
from bodeb.baselines.variational import Variational
from bodeb.models import pretrained
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import LATENT, ModelCard
from bodeb.models.line import Line
from bodeb.models.network import Network
from bodeb.support.errors import BodebError

_FLAGS = {"learning_rate": 1e-4, "latent_kl_weight": 1.0}
_LEAST_NEW_RATE = 1e-3
_AXIS_SCALE = 0.3


class Cvae(Variational):
    presets: ClassVar = {
        "small": Preset(
            Sizes(widths={"latent": 32, "gaussian": 128, "bag": 64}),
            _FLAGS | {"batch_replies": 8, "validation_tokens": 512},
            1.0,
        ).revised(annealing=1.0, latent_kl_weight=0.08, shortcuts=True),
        "paper": Preset(
            Sizes(widths={"latent": 256, "gaussian": 512, "bag": 400}),
            _FLAGS | {"batch_replies": 16, "validate_every": 500},
            1.0,
        ),
    }
    annealing_steps, kl_per_token = 10000, True

    def __init__(self, shape: Sizes, settings: BaselineSettings, stock: Any, end: int) -> None:
        vocabulary, self.width = stock.get_output_embeddings().weight.shape
        super().__init__(shape.model_copy(update={"vocabulary": vocabulary}), settings, end)
        self.network = Network(stock)
        if not self.network.packs:
            raise BodebError(
                f"{stock.name_or_path}: the CVAEs cannot run on {stock.config.model_type} models. "
                "Choose a --base with ordinary attention in every layer, such as GPT-2 or Llama."
            )
        self.units, hidden, bag = (shape.widths[name] for name in ("latent", "gaussian", "bag"))
        self.prior, self.posterior = (GaussianNetwork(n * self.width, hidden, self.units) for n in (1, 2))
        self.bag_of_words: Any = nn.Sequential(
            nn.Linear(self.width + self.units, bag), nn.ReLU(), nn.Linear(bag, vocabulary)
        )
        self.from_latent = self.projection()

    def rate_of(self, parameter: str, rate: float) -> float:
        """At a fine-tuning rate, a short run ends before the new layers have learned anything."""
        is_slow = self.settings.size == "small" and not parameter.startswith("network.")
        return max(1.0, _LEAST_NEW_RATE / rate) if is_slow else 1.0

    @property
    def word_vectors(self) -> Tensor:
        return self.network.stock.get_input_embeddings().weight.detach()

    @torch.no_grad()
    def start_from_frequencies(self, shares: Tensor) -> None:
        """The bag of words starts on the main axes of the word vectors, so that like words share what it learns."""
        if not self.settings.shortcuts:
            return
        out, shares = self.bag_of_words[-1], shares.float()
        centred = self.word_vectors - shares @ self.word_vectors
        variances, axes = torch.linalg.eigh(centred.T @ (centred * shares[:, None]))
        count = min(out.in_features // 2, self.width)
        along = _AXIS_SCALE * centred @ (axes * variances.clamp(min=1e-12).rsqrt())[:, -count:]
        out.weight[:, : 2 * count] = torch.cat([along, -along], 1)  # both ways, as its inputs are rectified
        out.bias.copy_(shares.log())

    def projection(self) -> nn.Linear:
        """It starts small beside the embeddings, or the first draws would undo the pretraining."""
        layer = nn.Linear(self.units, self.width, bias=False)
        spread = self.network.stock.get_input_embeddings().weight.std().item()
        nn.init.normal_(layer.weight, std=0.2 * spread * self.units**-0.5)
        return layer

    @classmethod
    def open(cls, folder: Path, card: ModelCard) -> Self:
        stock = pretrained.load_network(str(folder), torch.float32)
        end = pretrained.load_tokenizer(str(folder)).eos_token_id
        with stored.opened(folder / LATENT) as (shape, tensors), torch.random.fork_rng([]):
            network = cls(shape, BaselineSettings.taken_from(card.settings), stock, end)
            network.load_state_dict(network.network.state_dict(prefix="network.") | tensors)
        return network

    def save(self, folder: Path) -> None:
        self.network.stock.save_pretrained(folder)
        own = {name: tensor for name, tensor in self.state_dict().items() if not name.startswith("network.")}
        stored.write(folder / LATENT, self.shape, own)

    def summaries(self, texts: Texts) -> Tensor:
        """What the head reads at each row's last token; normalised, as a few of GPT-2's features dwarf the rest."""
        read: list[Tensor] = []
        head = self.network.stock.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: read.append(given[0])):
            self.network(texts.ids, texts.lengths, texts.lasts)
        return nn.functional.layer_norm(read[0].reshape(len(texts), -1), (self.width,))

    def pooled(self, texts: Texts) -> Tensor:
        """Each row's mean word vector, less the corpus's. GPT-2's state at an end token hardly depends on the text."""
        usual = self.bag_of_words[-1].bias.detach().softmax(0) @ self.word_vectors
        return nn.functional.layer_norm(texts.means(self.word_vectors[texts.ids]) - usual, (self.width,))

    def offsets(self, z: Tensor, prior: DiagonalGaussian) -> Tensor:
        """What is added to the embeddings."""
        return self.from_latent(z)

    def prepare(self, batch: Batch, noise: Noise) -> State:
        prompts, replies = [joined(turns) for turns in contexts(batch.histories)], batch.replies.rows
        if self.settings.shortcuts:
            context, reply = self.summaries(Texts(prompts, self.device)), self.pooled(batch.replies)
        else:
            context, reply = self.summaries(Texts([*prompts, *replies], self.device)).chunk(2)
        # A reply's last token predicts nothing.
        inputs = Texts([prompt + own[:-1] for prompt, own in zip(prompts, replies, strict=True)], self.device)
        return {
            "context": context,
            "reply": reply,
            "inputs/ids": inputs.padded(inputs.ids),
            "inputs/mask": inputs.mask,
        }

    def read(self, replies: Texts, state: State, noise: Noise) -> Readout:
        context, mask = state["context"], state["inputs/mask"]
        latent = Latent.drawn(self.prior(context), self.posterior(state["reply"], context), noise)
        lengths = mask.sum(1)
        wanted = replies.repeated(lengths.cumsum(0) - replies.counts) + replies.positions
        with self.network.adding(self.offsets(latent.z, latent.prior).repeat_interleave(lengths, 0)):
            logits = self.network(state["inputs/ids"][mask], lengths.tolist(), wanted)
        return Readout(token_nll(logits, replies), latent, torch.cat([context, latent.z], 1))

    def conditioning(self, lines: list[Line]) -> Tensor:
        """(lines, width): what decoding adds to each of a line's input embeddings."""
        sources = [torch.Generator().manual_seed(line.seed) for line in lines]
        prior = self.prior(self.summaries(Texts([line.prompt for line in lines], self.device)))
        return self.offsets(
            prior.draw(LineNoise(sources, [line.noise for line in lines], self.device)), prior
        )
