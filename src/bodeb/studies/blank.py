"""A GPT-2 with random weights and a byte-level vocabulary learned from a corpus's training split."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from bodeb.corpus import Corpus
from bodeb.models.pretrained import scratch_config
from bodeb.studies.recipe import Blank
from bodeb.support.networks import quietly

_END = "<|endoftext|>"


def write_blank(corpus: Corpus, blank: Blank, seed: int, folder: Path) -> None:
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=blank.vocabulary,
        special_tokens=[_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator((turn for each in corpus.dialogues("train") for turn in each.turns), trainer)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_END)
    with torch.random.fork_rng([]), quietly():
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(scratch_config(blank.size, tokenizer, None)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
