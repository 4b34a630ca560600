"""A tokenizer trained on a corpus, for the methods that start from nothing."""

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from bodeb.corpus import Corpus
from bodeb.support.errors import BodebError
from bodeb.support.files import cache_dir, write_text
from bodeb.support.seeds import derive_seed

END, UNKNOWN = 0, 1
_SPECIAL = ["<|endoftext|>", "<unk>"]
# Raise it when the same corpus would give another vocabulary.
_CACHE_VERSION = 1
# A token keeps the space before it, so decoding only joins them. Scripts that have no spaces go by character.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_LETTER = rf"[^\W{_UNSPACED}]"
_WORD = rf" ?(?:{_LETTER}+(?:'{_LETTER}+)*|\S)"


def _words(size: int) -> tuple[Tokenizer, trainers.Trainer]:
    backend = Tokenizer(models.WordLevel(unk_token=_SPECIAL[UNKNOWN]))
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Lowercase(),
            normalizers.Replace("’", "'"),
            normalizers.Prepend(" "),
            normalizers.Replace(Regex(r"\s+"), " "),
        ]
    )
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "isolated")
    backend.decoder = decoders.Sequence([decoders.Fuse(), decoders.Strip(" ", left=1)])
    return backend, trainers.WordLevelTrainer(vocab_size=size, special_tokens=_SPECIAL, show_progress=False)


def _subwords(size: int) -> tuple[Tokenizer, trainers.Trainer]:
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if size < (least := len(alphabet) + len(_SPECIAL)):
        raise BodebError(f"--vocabulary-size {size}: subwords need one for each byte. Give {least} or more.")
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    return backend, trainers.BpeTrainer(
        vocab_size=size, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )


def corpus_tokenizer(corpus: Corpus, kind: str, size: int, system: str | None) -> Any:
    """Of the train split alone."""
    key = derive_seed(_CACHE_VERSION, corpus.fingerprint, kind, size, system)
    cached = cache_dir("vocabularies") / f"{key:016x}.json"
    if not cached.exists():
        backend, trainer = (_words if kind == "word" else _subwords)(size)
        backend.train_from_iterator(
            (text for d in corpus.dialogues("train") for text in (d.system or system, *d.turns) if text),
            trainer,
        )
        write_text(cached, backend.to_str())
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_file(str(cached)),
        eos_token=_SPECIAL[END],
        unk_token=_SPECIAL[UNKNOWN],
    )
