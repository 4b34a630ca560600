"""Replies to a corpus's contexts, appended to a JSON Lines file in corpus order, so that a rerun resumes."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from bodeb.corpus import Context, Corpus
from bodeb.engine.decoder import Decoder, choose_decoder
from bodeb.engine.settings import DecodingSettings, LoadingSettings, ReplySelection
from bodeb.models.folder import ModelCard, read_card
from bodeb.models.pretrained import load_tokenizer
from bodeb.models.processes import Processes
from bodeb.models.rendering import Renderer
from bodeb.replying.loading import load_replier
from bodeb.replying.messages import Generated, Prompt, Uncertainty
from bodeb.replying.model import Model, replier_of
from bodeb.replying.prompting import PromptSettings
from bodeb.replying.replier import Replier
from bodeb.support.errors import BodebError
from bodeb.support.files import exclusive, writing
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log, progress_bar

_PROMPTS_BETWEEN_GATHERS = 64


def _finished_lines(out: Path, run: str, work: list[tuple[Context, Prompt, int]]) -> tuple[int, int]:
    """How many whole lines this run has written, and their bytes. A line that a crash cut short is not one."""
    lines = size = 0
    opening = _opening(run)
    places = ((list(context.turns), context.dialogue_id, draw) for context, _, draw in work)
    with out.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
                ours = record["run"] == run
                in_place = (record["context"], record["dialogue_id"], record["draw"]) == next(places, None)
            except (ValueError, KeyError, TypeError):
                ours = in_place = not line.endswith(b"\n") and opening.startswith(line[: len(opening)])
            if not (ours and in_place):
                fault = (
                    "repeated or out of order" if ours else "not written by this model with these settings"
                )
                raise BodebError(
                    f"{out}, line {number}: {fault}. Choose another --out, or pass --overwrite to replace the file."
                )
            if line.endswith(b"\n"):
                lines, size = number, size + len(line)
    return lines, size


def _begun_by(out: Path, run: str) -> bool:
    with out.open("rb") as file:
        return file.readline().startswith(_opening(run))


def _opening(run: str) -> bytes:
    return _line({"run": run}).removesuffix(b"}\n")


def _write_from(out: Path, size: int, line: bytes) -> int:
    """Put the line after the file's first `size` bytes, and return the new size."""
    with writing(out), out.open("ab") as file:
        file.truncate(size)
        return size + file.write(line)


def _line(record: dict[str, Any]) -> bytes:
    # ASCII, since some readers take U+2028 and its kin for line breaks.
    return json.dumps(record).encode() + b"\n"


def _record(
    run: str, context: Context, prompt: Prompt, draw: int, generated: Generated, decoding: DecodingSettings
) -> dict[str, Any]:
    may_abstain = decoding.uncertainty or decoding.abstain or decoding.min_confidence is not None
    return {
        "run": run,
        "context": context.turns,
        "response": generated.text,
        "reference": context.answers or context.reference,
        "dialogue_id": context.dialogue_id,
        **({"system": prompt.system} if prompt.system else {}),
        "seed": decoding.seed,
        "draw": draw,
        "finish_reason": generated.finish_reason,
        **(
            {}
            if generated.confidence is None
            else {"confidence": generated.confidence, "calibrated": generated.calibrated}
        ),
        **({} if generated.genericness is None else {"genericness": round(generated.genericness, 4)}),
        **({"abstained": generated.abstained} if may_abstain else {}),
        **(_uncertainty(generated) if generated.uncertainty else {}),
        **(_logprobs(generated) if prompt.logprobs is not None else {}),
    }


def _logprobs(generated: Generated) -> dict[str, Any]:
    tokens = [token for token in generated.tokens if token.logprob is not None]
    return {
        "logprob": sum(token.logprob or 0.0 for token in tokens) if tokens else None,
        "logprobs": [
            {"text": token.text, "logprob": token.logprob, "top_logprobs": token.top_logprobs}
            for token in tokens
        ],
    }


def _uncertainty(generated: Generated) -> dict[str, Any]:
    def rounded(measured: Uncertainty | None) -> dict[str, float] | None:
        return {name: round(nats, 6) for name, nats in asdict(measured).items()} if measured else None

    return {
        "uncertainty": rounded(generated.uncertainty),
        "context_uncertainty": rounded(generated.context_uncertainty),
        "tokens": [{"text": token.text, **(rounded(token.uncertainty) or {})} for token in generated.tokens],
    }


def _shared_out(
    replier: Replier,
    prompts: list[Prompt],
    decoding: DecodingSettings,
    decoder: Decoder,
    processes: Processes,
) -> Iterator[Generated]:
    """Each process takes every n-th prompt, and all get every reply, in order."""
    own = replier.generate(prompts[processes.rank :: processes.count], decoding, decoder)
    if processes.count == 1:
        yield from own
        return
    for _ in range(0, len(prompts), _PROMPTS_BETWEEN_GATHERS * processes.count):
        siblings = len(prompts[0].draws)
        taken = enumerate(islice(own, _PROMPTS_BETWEEN_GATHERS * siblings))
        numbered = [(at // siblings, processes.rank, at, reply) for at, reply in taken]
        yield from (reply for *_, reply in sorted(gather_object(numbered)))


def _run_name(
    card: ModelCard,
    corpus: Corpus,
    selection: ReplySelection,
    loading: LoadingSettings,
    decoding: DecodingSettings,
    decoder: Decoder,
    *weights: object,
) -> str:
    """All that decides the replies. What later releases added counts only where it is used."""
    recipe = (
        card.identity,
        corpus.fingerprint,
        selection.model_dump(),
        decoding.model_dump(exclude={"batch_size"}, exclude_defaults=True),
        decoder.stored(),
        card.calibration.get("abstention") if decoding.abstain else None,
        *([loading.context_limit] if loading.context_limit else []),
        *([card.calibration["confidence"]] if "confidence" in card.calibration else []),
    )
    return f"{derive_seed(*recipe, *weights):016x}"


def write_replies(
    model: Model | str | Path,
    corpus: Corpus,
    out: Path,
    selection: ReplySelection,
    decoding: DecodingSettings,
    loading: LoadingSettings,
    overwrite: bool = False,
    prompting: PromptSettings | None = None,
) -> int:
    """Returns the number of replies in the file."""
    if out.is_dir():
        raise BodebError(f"{out}: this is a folder. Give --out a file, such as {out / 'replies.jsonl'}.")
    if out.resolve() == Path(corpus.name).resolve():
        raise BodebError(f"{out}: this is the corpus. Choose another --out.")
    prompting = prompting or PromptSettings()
    if prompting.logits_processor and out.exists() and out.stat().st_size and not overwrite:
        raise BodebError(
            f"{out} exists, and there is no telling whether the same logits processors wrote it. Choose another "
            "file, or pass overwrite=True."
        )
    if "split" not in selection.model_fields_set:
        known = replier_of(model).card if isinstance(model, Model) else read_card(Path(model))
        split = corpus.unseen_by(known.corpus_fingerprint if known else "")
        selection = selection.model_copy(update={"split": split})
    contexts = corpus.contexts(selection.split, selection.limit)
    corpus.warn_of_leaks(selection.split)
    processes = Processes(loading.device)
    own_device = loading.model_copy(update={"device": str(processes.device)})
    replier = replier_of(model) if isinstance(model, Model) else load_replier(model, own_device)
    card, decoder = replier.card, choose_decoder(decoding, replier.card)
    noisy = decoder.noise and replier.scheduler.runner.is_random and decoding.fixed_draw is None
    if selection.draws > 1 and not (decoder.temperature or noisy or prompting.logits_processor):
        log.warning("with no weight noise and no --temperature, every draw gives the same reply.")
    personas = [
        (context.system or None) if selection.system is None else selection.system for context in contexts
    ]
    prompts = [
        prompting.applied_to(Prompt(context.turns, replier.persona(system), range(selection.draws)))
        for context, system in zip(contexts, personas, strict=True)
    ]
    work = [(*pair, draw) for pair in zip(contexts, prompts, strict=True) for draw in range(selection.draws)]
    named = (card, corpus, selection, loading)
    run = _run_name(*named, decoding, decoder, replier.weights, *prompting.identity())
    first_decoder = choose_decoder(decoding, card, as_in_format_1=True)
    if decoding.max_new_tokens == Decoder.longest:  # which was the default, and so went unnamed
        earlier = _run_name(*named, decoding.model_copy(update={"max_new_tokens": None}), first_decoder)
    else:
        earlier = _run_name(*named, decoding, first_decoder)
    if out.exists() and not overwrite and not prompting.identity() and _begun_by(out, earlier):
        # The first release began it, so it goes on with that one's decoder and rendering.
        run, decoder, replier = earlier, first_decoder, copy(replier)
        decoding = decoding.model_copy(update={"confidence": False})
        if replier.renderer.version > 1:
            replier.renderer = Renderer(load_tokenizer(card.base), card.rendering, 1)

    with exclusive(out) if processes.is_main else nullcontext():
        done, size = _finished_lines(out, run, work) if out.exists() and not overwrite else (0, 0)
        processes.wait()
        if done:
            log.info("%s already has %d of %d replies.", out, done, len(work))
        first, written = divmod(done, selection.draws)  # siblings are written together, so some may be again
        replies = islice(_shared_out(replier, prompts[first:], decoding, decoder, processes), written, None)
        if not processes.is_main:
            return done + sum(1 for _ in replies)
        with progress_bar() as bar:
            task = bar.add_task("Replying", total=len(work), completed=done)
            # A file that is to be overwritten stands until there is a reply to put in its place.
            for (context, prompt, draw), generated in zip(work[done:], replies, strict=True):
                size = _write_from(out, size, _line(_record(run, context, prompt, draw, generated, decoding)))
                bar.advance(task)
        _write_from(out, size, b"")
    return len(work)
