"""How a model is trained."""

from typing import Literal, Self

from pydantic import Field, model_validator

from bodeb.models.folder import Rendering
from bodeb.models.methods import METHODS, SPREAD, refuse_ignored
from bodeb.support.settings import Settings

# A run may be resumed with other values of these. Any other change makes it a different run.
ADJUSTABLE = frozenset(
    {"max_steps", "minutes", "epochs", "patience", "min_improvement", "learning_rate"}
    | {"micro_batch_tokens", "activation_checkpointing", "shard", "device"}
)

_BASE_OF_THE_PAPERS = "openai-community/gpt2"
# An update's tokens are mostly shared, so they all fit one pass.
_OF_SPREAD = {
    "lora_rank": 16,
    "learning_rate": 4e-4,
    "rehearsal": 3.0,
    "batch_tokens": 1280,
    "micro_batch_tokens": 4096,
}


class TrainingSettings(Settings):
    base: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The model to start from: a Hugging Face name or a folder. For a baseline, `--scratch` or another regime, the
    default is GPT-2, as in their papers."""
    method: str = "bodeb-m"
    """finetune, bodeb-m, bodeb-g or moped; spread, which teaches variety and needs no corpus; or a baseline: cvae,
    ua-cvae, transformer, gvt, svt, rl-transformer, hred, vhred, hredgan-u, hredgan-w, daim, aboots-u or aboots-w."""
    scratch: str | None = None
    """Start from a random GPT-2 with the base's tokenizer: 117M, 345M or LAYERSxWIDTH[xHEADS]."""
    seed: int = 0
    """Fixes the order of the data, the dropout and the draws."""

    max_steps: int | None = Field(None, gt=0)
    """Stop after this many updates."""
    minutes: float | None = Field(None, gt=0)
    """Be finished in this time, counted over resumes: loading, validating and the account are part of it."""
    epochs: float | None = Field(None, gt=0)
    """Stop after this many passes. With no other limit: 3, for spread 1.5, or in other regimes a patience of 5."""
    patience: int | None = Field(None, gt=0)
    """Stop when perplexity has levelled off for this many validations."""
    min_improvement: float = Field(0.005, ge=0, lt=1)
    """The share by which perplexity must fall to count as not level."""

    regime: Literal["dialogues", "chunks", "padded"] = "dialogues"
    """Score the replies of whole dialogues; or every token of random chunks of the concatenated corpus; or every
    token of dialogues padded to the window with random corpus text, as in DLGNet."""
    rendering: Rendering | None = None
    """How turns are joined. By default the chat template if there is one, else eos; in other regimes, tabs."""
    context_limit: int | None = Field(None, ge=8)
    """The window, in tokens. By default the model's, up to 1,024."""
    system: str | None = None
    """A persona, for dialogues that have none. It is stored with the model."""

    learning_rate: float | None = Field(None, gt=0)
    """AdamW's peak rate. By default 1e-4; 5e-4 with LoRA; 4e-4 for spread; 1e-3 with --scratch; a baseline's own."""
    cooldown: float = Field(0.3, ge=0, le=1)
    """The last share of the budget, over which the rate falls to zero."""
    weight_decay: float = Field(0.01, ge=0)
    """On weight matrices only; never on the scales."""
    rehearsal: float | None = Field(None, ge=0)
    """The weight of a pull towards the base model's answers to general requests: 1 for a chat model, else 0;
    for spread, 3."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """In place of the base model's."""
    batch_tokens: int = Field(1024, gt=0)
    """An update takes sequences until it has this many tokens."""
    batch_replies: int | None = Field(None, gt=0)
    """Instead, exactly this many scored replies an update."""
    micro_batch_tokens: int | None = Field(None, gt=0)
    """A larger update is accumulated in passes of about this size: 2,560 on a CPU, else 16,384."""
    validate_every: int = Field(50, gt=0)
    """Updates between validations, which write a checkpoint. By default a short run also has one each quarter."""
    validation_tokens: int | None = Field(None, gt=0)
    """The size of the fixed validation sample: 8,192 on a CPU, else 131,072."""

    lora_rank: int | None = Field(None, gt=0)
    """Train adapters of this rank instead of the weights. The scales are then held, not learned."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    shard: bool = False
    """Over several processes, shard the model (FSDP) instead of copying it (DDP)."""
    device: str = "auto"
    """Such as cpu, cuda:1 or mps. `auto` takes CUDA when it is there."""
    dtype: Literal["float32", "bfloat16", "auto"] | None = None
    """The arithmetic. `auto` is bfloat16 where the hardware has it, and is the default on a GPU; on a CPU the
    default is float32. What is trained stays float32."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.scratch and self.lora_rank:
            raise ValueError("--lora-rank adapts a pretrained model; leave out either it or --scratch")
        if self.scratch and self.rehearsal:
            raise ValueError(
                "--rehearsal keeps what a pretrained model knows; leave out either it or --scratch"
            )
        if self.regime != "dialogues" and self.batch_replies:
            raise ValueError(
                f"--regime {self.regime} counts no replies; use --batch-tokens, not --batch-replies"
            )
        if self.method == SPREAD:
            ignored: dict[str, object] = {
                "regime": self.regime != "dialogues",
                "scratch": self.scratch,
                "batch_replies": self.batch_replies,
            }
            refuse_ignored(SPREAD, (key for key, given in ignored.items() if given))
        if (method := METHODS.get(self.method)) and method.baseline:
            ignored = {
                "regime": self.regime != "dialogues",
                "rendering": self.rendering not in (None, "eos"),
                "scratch": self.scratch and method.from_scratch,
                "lora_rank": self.lora_rank,
                "activation_checkpointing": self.activation_checkpointing,
                "shard": self.shard,
                "rehearsal": self.rehearsal,
            }
            refuse_ignored(self.method, (key for key, given in ignored.items() if given))
        return self

    def filled(self) -> Self:
        """With the defaults that follow from other settings."""
        one_text, spreads = self.regime != "dialogues", self.method == SPREAD
        given = self.model_dump(exclude_unset=True, exclude_none=True)
        implied: dict[str, object] = {
            "learning_rate": self.learning_rate
            or (1e-3 if self.scratch else 5e-4 if self.lora_rank else 1e-4),
            **{key: value for key, value in _OF_SPREAD.items() if spreads and key not in given},
            "rendering": self.rendering or ("tabs" if one_text else None),
        }
        is_of_a_paper = one_text or self.scratch or (self.method in METHODS and METHODS[self.method].baseline)
        if is_of_a_paper and "base" not in self.model_fields_set:
            implied["base"] = _BASE_OF_THE_PAPERS
        if not (self.max_steps or self.minutes or self.epochs or self.patience):
            implied |= {"patience": 5} if one_text else {"epochs": 1.5 if spreads else 3.0}
        return self.model_copy(update=implied)
