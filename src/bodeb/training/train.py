"""From a corpus to a model folder."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import torch

from bodeb.baselines import class_of
from bodeb.bayes.scales import widening
from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.models.folder import CARD, LOG, RENDERING_VERSION, ModelCard, is_finished, public_name, read_card
from bodeb.models.held_out import without_seen
from bodeb.models.methods import SPREAD
from bodeb.models.pretrained import save_tokenizer
from bodeb.models.rendering import Renderer
from bodeb.models.saving import STAGING, claiming, installing
from bodeb.models.seen import Seen, keep, seen_by_base
from bodeb.support.errors import BodebError
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log
from bodeb.training import batches, memory
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.clock import Clock
from bodeb.training.destination import starting_point
from bodeb.training.hardware import Hardware
from bodeb.training.loop import Loop
from bodeb.training.progress import Progress
from bodeb.training.run_settings import RunSettings, resolve
from bodeb.training.settings import TrainingSettings
from bodeb.training.start import objective_of, tokenizer_and_limit
from bodeb.training.tokens import TokenStore, tokenise
from bodeb.training.trainer import Trainer


def train(
    corpus: Corpus,
    out: Path,
    settings: TrainingSettings,
    bayes: BayesSettings | None = None,
    overwrite: bool = False,
    baseline: BaselineSettings | None = None,
    clock: Clock | None = None,
) -> ModelCard:
    clock = clock or Clock()
    corpus = corpus.for_training()
    run = resolve(settings, bayes, baseline)
    hardware = Hardware(run.training)
    clock.is_main = hardware.is_main
    checkpoint = Checkpoint(out, writes=hardware.is_main)
    gpus = [hardware.device] if hardware.device.type == "cuda" else []
    with claiming(out) if hardware.is_main else nullcontext(), torch.random.fork_rng(gpus):
        hardware.wait()
        if not overwrite and (saved := checkpoint.progress()):
            corpus = corpus.as_begun(saved.run["corpus"])
        elif not overwrite and is_finished(out) and (card := read_card(out)):
            corpus = corpus.as_begun(card.corpus_fingerprint)
        run, start = starting_point(out, checkpoint, run, corpus, overwrite)
        clock.base = run.training.base
        hardware.wait()
        if isinstance(start, ModelCard):
            log.info("%s is already trained with these settings. --overwrite trains it again.", out)
        else:
            try:
                start = _train(corpus, out, run, hardware, checkpoint, start, clock)
            except torch.OutOfMemoryError:
                raise BodebError(
                    f"{hardware.device} ran out of memory. {memory.advice(run.training)}"
                ) from None
        # The checkpoint goes last, so that a crash at any earlier point leaves a run that can be resumed.
        checkpoint.remove()
        hardware.wait()
        return start


def _train(
    corpus: Corpus,
    out: Path,
    run: RunSettings,
    hardware: Hardware,
    checkpoint: Checkpoint,
    progress: Progress,
    clock: Clock,
) -> ModelCard:
    settings, finished = run.training, read_card(out) if progress.starts_from_model else None
    inherited = read_card(Path(settings.base)) if settings.base else None
    system = settings.system if settings.system is not None or not inherited else inherited.system
    tokenizer, limit = tokenizer_and_limit(run, corpus, system)
    if finished or not progress.step:
        earlier = finished or inherited
        progress.rendering_version = earlier.rendering_version if earlier else RENDERING_VERSION
    style = settings.rendering or (inherited.rendering if inherited else None)
    renderer = Renderer(tokenizer, style, progress.rendering_version)

    seen = seen_by_base(settings.base, corpus)
    store = tokenise(corpus, "train", renderer, limit if settings.regime == "dialogues" else None, system)
    validating = corpus if progress.validates_on_leaks else _without_leaks(corpus, seen)
    held_out = tokenise(validating, "validation", renderer, limit, system)
    if finished or not progress.step:
        is_chat_model = renderer.style == "chat" and not settings.scratch
        progress.rehearses = is_chat_model if settings.rehearsal is None else settings.rehearsal > 0
    objective = objective_of(run, tokenizer, limit, store, hardware, renderer if progress.rehearses else None)
    trainer = Trainer(objective, settings, hardware)
    if finished:
        trainer.restore(objective.stored_weights(out, finished), progress.step)
        log.info("Going on from step %d, whose model was kept.", progress.step)
    elif progress.step:
        checkpoint.restore(trainer, progress.step)
        log.info("Resuming from step %d.", progress.step)
    else:
        checkpoint.remove()
        log.info("Training %s on %s tokens of %s.", settings.method, f"{store.total_tokens:,}", corpus.name)
    # A model that is being replaced keeps its log until the new one is ready.
    log_file = (checkpoint.folder if (out / CARD).exists() else out) / LOG
    updates = _updates(store, run, renderer, limit)
    validation = (
        next(batches.by_sets(held_out, hardware.validation_tokens, renderer.separators, 0)).read()
        if settings.method == SPREAD
        else batches.validation_sample(held_out, hardware.validation_tokens)
    )
    Loop(trainer, updates, validation, settings, hardware, checkpoint, progress, log_file, clock).run()

    best = progress.best
    assert best is not None
    for fault in trainer.objective.faults(best):
        log.warning(fault)
    if best.step != progress.step:
        checkpoint.restore(trainer, best.step, best=True)
    seen = seen.after_training_on(corpus)
    record = {"steps": progress.step, "tokens": progress.tokens, "best": best.model_dump()}
    at_first = progress.validations[0].noise
    if run.bayes and settings.method != "moped" and at_first and best.noise:
        record["widening"] = widening(run.bayes.alpha, at_first, best.noise)
    card = ModelCard(
        method=settings.method,
        base=public_name(settings.base),
        rendering=renderer.style,
        rendering_version=renderer.version,
        context_limit=limit,
        system=system,
        noise_seed=derive_seed("noise", settings.seed) % 2**31,
        corpus_fingerprint=corpus.fingerprint,
        seen=seen.digest,
        settings=run.published(),
        training=record,
        decoding=class_of(settings.method).decoding if run.baseline else {},
    )
    with installing(out, card) if hardware.is_main else nullcontext(out / STAGING) as staged:
        trainer.objective.save(staged)
        hardware.wait()
        if hardware.is_main:
            save_tokenizer(tokenizer, staged)
            shutil.copyfile(log_file, staged / LOG)
            keep(seen, out)
    return card


def _without_leaks(corpus: Corpus, seen: Seen) -> Corpus:
    unseen = without_seen(corpus, "validation", seen)
    if unseen.reply_counts("validation").any() or not corpus.reply_counts("validation").any():
        return unseen
    log.warning(
        f"{corpus.name}: every validation reply is also in training data, so its perplexity flatters."
    )
    return corpus


def _updates(store: TokenStore, run: RunSettings, renderer: Renderer, limit: int) -> Iterator[batches.Update]:
    settings = run.training
    if settings.regime != "dialogues":
        of_one_text = batches.by_chunks if settings.regime == "chunks" else batches.by_padded_dialogues
        return of_one_text(store, settings.batch_tokens, limit, settings.seed)
    if settings.method == SPREAD:
        return batches.by_sets(store, settings.batch_tokens, renderer.separators, settings.seed)
    if settings.batch_replies:
        one_by_one = run.baseline and not class_of(settings.method).shares_contexts
        of_replies = batches.by_shuffled_replies if one_by_one else batches.by_replies
        return of_replies(store, settings.batch_replies, renderer.separators, settings.seed)
    return batches.by_tokens(store, settings.batch_tokens, settings.seed)
