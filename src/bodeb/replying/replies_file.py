"""Replies to a corpus's contexts, appended to a JSON Lines file in corpus order, so that a rerun resumes."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from bodeb.corpus import Context, Corpus
from bodeb.engine.decoder import choose_decoder
from bodeb.engine.settings import DecodingSettings, LoadingSettings, ReplySelection
from bodeb.models.folder import read_card
from bodeb.models.processes import Processes
from bodeb.replying.messages import Generated, Prompt, Uncertainty
from bodeb.replying.model import Model, generate_in_order, is_repeatable, load_model
from bodeb.support.errors import BodebError
from bodeb.support.files import exclusive, writing
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log, progress_bar

_REPLIES_BETWEEN_GATHERS = 64


def _finished_lines(out: Path, run: str, work: list[tuple[Context, Prompt]]) -> tuple[int, int]:
    """How many whole lines this run has written, and their bytes. A line that a crash cut short is not one."""
    lines = size = 0
    opening = _line({"run": run}).removesuffix(b"}\n")
    places = ((list(context.turns), context.dialogue_id, prompt.draw) for context, prompt in work)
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


def _write_from(out: Path, size: int, line: bytes) -> int:
    """Put the line after the file's first `size` bytes, and return the new size."""
    with writing(out), out.open("ab") as file:
        file.truncate(size)
        return size + file.write(line)


def _line(record: dict[str, Any]) -> bytes:
    # ASCII, since some readers take U+2028 and its kin for line breaks.
    return json.dumps(record).encode() + b"\n"


def _record(run: str, context: Context, prompt: Prompt, generated: Generated, seed: int) -> dict[str, Any]:
    return {
        "run": run,
        "context": context.turns,
        "response": generated.text,
        "reference": context.answers or context.reference,
        "dialogue_id": context.dialogue_id,
        **({"system": prompt.system} if prompt.system else {}),
        "seed": seed,
        "draw": prompt.draw,
        "finish_reason": generated.finish_reason,
        **(
            {"genericness": round(generated.genericness, 4), "abstained": generated.abstained}
            if generated.genericness is not None
            else {}
        ),
        **(_uncertainty(generated) if generated.uncertainty else {}),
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
    model: Model, prompts: list[Prompt], decoding: DecodingSettings, processes: Processes
) -> Iterator[Generated]:
    """Each process takes every n-th prompt, and all get every reply, in order."""
    own = generate_in_order(model, prompts[processes.rank :: processes.count], decoding)
    if processes.count == 1:
        yield from own
        return
    for _ in range(0, len(prompts), _REPLIES_BETWEEN_GATHERS * processes.count):
        numbered = [
            (i, processes.rank, reply) for i, reply in enumerate(islice(own, _REPLIES_BETWEEN_GATHERS))
        ]
        yield from (reply for *_, reply in sorted(gather_object(numbered)))


def write_replies(
    model: Model | str | Path,
    corpus: Corpus,
    out: Path,
    selection: ReplySelection,
    decoding: DecodingSettings,
    loading: LoadingSettings,
    overwrite: bool = False,
) -> int:
    """Returns the number of replies in the file."""
    if out.is_dir():
        raise BodebError(f"{out}: this is a folder. Give --out a file, such as {out / 'replies.jsonl'}.")
    if out.resolve() == Path(corpus.name).resolve():
        raise BodebError(f"{out}: this is the corpus. Choose another --out.")
    if "split" not in selection.model_fields_set:
        known = model._card if isinstance(model, Model) else read_card(Path(model))
        split = corpus.unseen_by(known.corpus_fingerprint if known else "")
        selection = selection.model_copy(update={"split": split})
    contexts = corpus.contexts(selection.split, selection.limit)
    corpus.warn_of_leaks(selection.split)
    processes = Processes(loading.device)
    if not isinstance(model, Model):
        model = load_model(model, loading.model_copy(update={"device": str(processes.device)}))
    card = model._card
    if selection.draws > 1 and is_repeatable(model, decoding):
        log.warning("with no weight noise and no --temperature, every draw gives the same reply.")
    personas = [
        (context.system or None) if selection.system is None else selection.system for context in contexts
    ]
    work = [
        (context, Prompt(context.turns, model._parts.persona(system), draw))
        for context, system in zip(contexts, personas, strict=True)
        for draw in range(selection.draws)
    ]
    recipe = (
        card.identity,
        corpus.fingerprint,
        selection.model_dump(),
        decoding.model_dump(exclude={"batch_size"}, exclude_defaults=True),
        asdict(choose_decoder(decoding, card)),
        card.calibration.get("abstention") if decoding.abstain else None,
    )
    run = f"{derive_seed(*recipe):016x}"

    with exclusive(out) if processes.is_main else nullcontext():
        done, size = _finished_lines(out, run, work) if out.exists() and not overwrite else (0, 0)
        processes.wait()
        if done:
            log.info("%s already has %d of %d replies.", out, done, len(work))
        replies = _shared_out(model, [prompt for _, prompt in work[done:]], decoding, processes)
        if not processes.is_main:
            return done + sum(1 for _ in replies)
        with progress_bar() as bar:
            task = bar.add_task("Replying", total=len(work), completed=done)
            # A file that is to be overwritten stands until there is a reply to put in its place.
            for (context, prompt), generated in zip(work[done:], replies, strict=True):
                size = _write_from(out, size, _line(_record(run, context, prompt, generated, decoding.seed)))
                bar.advance(task)
        _write_from(out, size, b"")
    return len(work)
