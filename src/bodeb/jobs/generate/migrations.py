"""Replies files that the two releases numbered 0.1.0 began. Their lines hold only a digest of their settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from bodeb.corpus import Corpus
from bodeb.engines.protocol import Sampling
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.generate.questions import of_contexts
from bodeb.jobs.generate.rows import JsonLines
from bodeb.jobs.generate.run import Run
from bodeb.models.folder import ModelCard
from bodeb.replying.decoder import Decoder
from bodeb.replying.replier import Replier
from bodeb.support.files import check_output
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log

Fields = dict[str, Any]

# The order of the keys is part of a digest.
_PAPER: Fields = {
    "noise": 1.0, "temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "contrast": 0.0, "plausible": 0.1,
    "repeat_penalty": 0.0, "length_bonus": 0.0, "candidates": None, "avoidance": 0.0, "longest": 64,
}  # fmt: skip
_GREEDY = _PAPER | {"noise": 0.0, "candidates": 1}
_CONTRASTIVE = _GREEDY | {"temperature": 0.4, "contrast": 0.8, "repeat_penalty": 2.0, "length_bonus": 0.5}
_AVOIDING = _GREEDY | {
    "temperature": 1.5,
    "plausible": 0.003,
    "repeat_penalty": 1.5,
    "avoidance": 8.0,
    "longest": 512,
}
_FLAGS = (
    "variety", "paper", "seed", "mean", "noise", "temperature", "top_k", "top_p", "min_p", "contrast",
    "repeat_penalty", "length_bonus", "candidates", "max_new_tokens", "confidence", "min_confidence", "uncertainty",
    "abstain", "fallback", "fixed_draw", "independent", "noise_seed",
)  # fmt: skip
_CONTRASTIVE_FLAGS = {"temperature", "contrast", "repeat_penalty", "length_bonus"}
_HAD_NO_DEFAULT = {"variety", "contrast", "repeat_penalty", "length_bonus"}


@dataclass(frozen=True)
class _EarlierRun:
    split: str
    decoder: Decoder | None
    """None for the second release's default, which is gone."""
    is_first_release: bool
    fingerprint: str
    """Of the corpus, which 0.1.0 did not mask unless it was told to."""


def _dialled(usual: Fields, share: float) -> Fields:
    if not share:
        return _GREEDY | {"longest": usual["longest"]}
    if usual["avoidance"]:
        scaled = {name: usual[name] * share for name in ("noise", "temperature", "avoidance")}
        return usual | scaled | {"plausible": usual["plausible"] ** share**0.5}
    below, beyond = min(share, 1), max(share - 1, 0)
    turned = usual | {name: usual[name] * below for name in ("contrast", "length_bonus")}
    turned |= {"noise": usual["noise"] * share, "plausible": usual["plausible"] * 0.1**beyond}
    return turned | {"temperature": usual["temperature"] * below + 0.6 * beyond}


def _decoder(flags: Fields, card: ModelCard, is_first_release: bool) -> Fields:
    """As 0.1.0 inferred it from which flags were given."""
    by_hand = {name: flags[name] for name in _PAPER if name in flags} | (
        {"noise": 0.0} if "mean" in flags else {}
    )
    names_a_draw = bool(flags.keys() & {"independent", "fixed_draw", "noise_seed"})
    is_published, variety = "paper" in flags or names_a_draw, flags.get("variety")
    is_varied = "decoder" in card.calibration or (card.method in ("bodeb-m", "bodeb-g") and not card.decoding)
    if variety is None and is_varied and not (by_hand or is_published):
        variety = 0.5
    start = _PAPER
    if variety is not None:
        usual = _PAPER | card.calibration.get("decoder", _AVOIDING)
        is_contrastive = is_first_release or by_hand.keys() & _CONTRASTIVE_FLAGS
        start = _dialled(_CONTRASTIVE if usual["avoidance"] and is_contrastive else usual, variety / 0.5)
        if names_a_draw and variety:
            start["noise"] = start["noise"] or 1.0
    elif "paper" in flags or not by_hand:
        is_long = card.rendering == "chat" and not (is_published or card.decoding or is_first_release)
        start = _PAPER | card.decoding | {"longest": 512 if is_long else 64}
    implies_sampling = by_hand.keys() & {"top_k", "top_p", "min_p"} and not start["temperature"]
    return start | ({"temperature": 1.0} if implies_sampling else {}) | by_hand


def _runs(run: Run, corpus: Corpus, loading: LoadingSettings) -> Iterator[tuple[str, _EarlierRun]]:
    """Each way in which 0.1.0 may have run this command, by the name that it gave the run."""
    replier, selection, decoding, card = run.replier, run.selection, run.decoding, run.replier.card
    given = decoding.model_dump(exclude_defaults=True).keys() | _HAD_NO_DEFAULT & decoding.model_fields_set
    # The first release did not record the precision, which could then only be the default.
    releases = [False] + [True] * (not loading.dtype)
    unmasked = corpus.fingerprint_with(exclude_leaks=bool(corpus.options.exclude_leaks), masked=False)
    fingerprints = [corpus.fingerprint] + [unmasked] * (corpus.options.mask_private is None)
    for is_first, split, fingerprint in product(releases, (selection.split, "all"), fingerprints):
        flags = {name: getattr(decoding, name) for name in _FLAGS if name in given}
        if is_first and flags.get("max_new_tokens") == _PAPER["longest"]:
            del flags["max_new_tokens"]
        fields = _decoder(flags, card, is_first)
        digest = derive_seed(
            card.identity,
            fingerprint,
            selection.model_dump(exclude={"unique"}) | {"split": split},
            flags,
            {
                key: value
                for key, value in fields.items()
                if key not in ("avoidance", "longest") or value != _PAPER[key]
            },
            card.calibration.get("abstention") if decoding.abstain else None,
            *([loading.context_limit] if loading.context_limit else []),
            *([card.calibration["confidence"]] if "confidence" in card.calibration else []),
            *([] if is_first else [replier.engine.abilities.model]),
            *run.prompting.identity(),
        )
        avoids, longest, nats = (fields.pop(name) for name in ("avoidance", "longest", "repeat_penalty"))
        draw = decoding.model_dump(include={"fixed_draw", "independent", "noise_seed"})
        name: Any = "plain" if decoding.mean else "paper"
        decoder = Decoder(name, Sampling(**fields, **draw, phrase_penalty=nats), longest)
        yield f"{digest:016x}", _EarlierRun(split, None if avoids else decoder, is_first, fingerprint)


@contextmanager
def _first_rendering(replier: Replier) -> Iterator[None]:
    """For a model with no card of its own, which the first release gave no BOS."""
    from bodeb.models.pretrained import load_tokenizer
    from bodeb.models.rendering import Renderer

    engine, card = replier.local("this file"), replier.card
    usual = engine.renderer
    if usual.version > 1:
        engine.renderer = Renderer(load_tokenizer(card.base), card.rendering, 1)
    try:
        yield
    finally:
        engine.renderer = usual


def _set_aside(out: Path) -> None:
    kept = out.with_suffix(f".0.1.0{out.suffix}")
    check_output(kept, is_own=lambda _: False)
    out.replace(kept)
    log.info(
        f"{out} was begun by the default decoder of bodeb 0.1.0, which is gone, and a file must not mix two. "
        f"Its replies are kept in {kept}, and all are written again."
    )


@contextmanager
def as_begun(run: Run, file: JsonLines, corpus: Corpus, loading: LoadingSettings) -> Iterator[Run]:
    """The run as 0.1.0 had it, if the same command began the file then."""
    first = next(file.read(), {})
    runs = _runs(run, corpus, loading) if first and "prompt_id" not in first else ()
    if not (earlier := next((found for name, found in runs if name == first.get("run")), None)):
        yield run
        return
    contexts = corpus.contexts(earlier.split, run.selection.limit)
    if not earlier.decoder and sum(1 for _ in file.read()) < len(contexts) * run.selection.draws:
        _set_aside(file.out)
        yield run
        return
    contexts = corpus.as_begun(earlier.fingerprint).contexts(earlier.split, run.selection.limit)
    with _first_rendering(run.replier) if earlier.is_first_release else nullcontext():
        yield replace(
            run,
            name=first["run"],
            questions=of_contexts(contexts, run.selection.system, run.replier),
            decoder=earlier.decoder or run.decoder,
            constants={"seed": run.decoding.seed},
            is_by_position=True,
        )
