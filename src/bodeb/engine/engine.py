"""The one decoding engine. It sees token ids only, and serves every method."""

import torch
from torch import Tensor

from bodeb.engine.batch import Batch
from bodeb.engine.causal import CausalModel
from bodeb.engine.decoder import Decoder
from bodeb.engine.graphed import GraphedRunner
from bodeb.engine.line_draws import LineDraws, Sharing
from bodeb.engine.rows import Runner
from bodeb.engine.sampling import Sampler, Vocabulary
from bodeb.engine.settings import DecodingSettings
from bodeb.engine.stepwise import StepwiseRunner
from bodeb.engine.uncertainty import decompose, read_by_steps
from bodeb.models.protocol import Line, Speaker
from bodeb.support.seeds import derive_seed

UNCERTAINTY_DRAWS = 8
# Rows of logits. Any reply of the default length takes one pass; a longer one takes more passes, not more memory.
_LOGITS_AT_ONCE = 1024


class Engine:
    """The layers hold one batch's draws at a time, so opening a batch ends the one before."""

    def __init__(self, speaker: CausalModel | Speaker, vocabulary: Vocabulary, noise_seed: int) -> None:
        self.speaker, self.vocabulary, self._noise_seed = speaker, vocabulary, noise_seed
        self.current: Batch | None = None

    @property
    def reads_prompts(self) -> bool:
        """Whether the model predicts a context's tokens as it does a reply's."""
        return isinstance(self.speaker, CausalModel)

    def default_slots(self) -> int:
        return 64 if self.speaker.device.type == "cpu" else 256

    def _chosen_noise_seed(self, settings: DecodingSettings) -> int:
        return self._noise_seed if settings.noise_seed is None else settings.noise_seed

    def open(self, settings: DecodingSettings, slots: int, only: Decoder | None = None) -> Batch:
        """`only` promises that every request has that decoder and `settings.max_new_tokens`, and asks for no odds."""
        speaker, one_draw = self.speaker, settings.fixed_draw is not None
        runner: Runner
        if not isinstance(speaker, CausalModel):
            runner = StepwiseRunner(speaker.stepper(2 * slots), self.vocabulary)
            rank = speaker.rank if speaker.candidates > 1 else None
        else:
            slots, rank = 1 if settings.independent else slots, None
            sharing = Sharing(self._chosen_noise_seed(settings), settings.independent, one_draw or slots == 1)
            plain = only is not None and not only.is_guided and (only.candidates or 1) == 1
            plain &= not (settings.uncertainty or settings.abstain)  # which want a bare line
            if only and plain and speaker.runs_in_graphs:
                draws, sampler = LineDraws(speaker.draws, sharing, slots), Sampler(self.vocabulary, only)
                runner = GraphedRunner(speaker.network, draws, sampler, slots, settings.max_new_tokens)
            else:
                runner = StepwiseRunner(
                    speaker.stepper(slots if plain else 2 * slots, sharing), self.vocabulary
                )
        self.current = Batch(runner, self.vocabulary.ends, slots, speaker.candidates, rank, one_draw)
        return self.current

    @torch.inference_mode()
    def uncertainty(self, prompt: list[int], tokens: list[int], settings: DecodingSettings) -> Tensor:
        """(len(tokens), 3), as `decompose` gives. Every text is read by the same draws, so that texts compare."""
        speaker = self.speaker
        seeds = [derive_seed("uncertainty", n) for n in range(UNCERTAINTY_DRAWS if speaker.is_random else 1)]
        at_once = max(1, _LOGITS_AT_ONCE // len(tokens))

        def read(start: int) -> Tensor:
            own = enumerate(seeds[start : start + at_once])
            lines = [Line(prompt, seed, 1.0, len(tokens), slot, tokens) for slot, seed in own]
            if isinstance(speaker, CausalModel):
                return speaker.read(lines, Sharing(self._chosen_noise_seed(settings)))
            return read_by_steps(speaker.stepper(len(lines)), lines)

        return decompose(draw for start in range(0, len(seeds), at_once) for draw in read(start))
