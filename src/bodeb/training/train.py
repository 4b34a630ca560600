"""From a corpus to a model folder."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.models.baselines.settings import BaselineSettings
from bodeb.models.folder import ModelCard, install, read_card
from bodeb.models.methods import baseline_settings_for, settings_for
from bodeb.models.processes import Processes
from bodeb.models.rendering import Renderer
from bodeb.support.errors import BodebError
from bodeb.support.files import exclusive
from bodeb.support.seeds import derive_seed
from bodeb.support.terminal import log
from bodeb.training import batches, memory
from bodeb.training.baseline_subject import BaselineSubject
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.destination import LOG, starting_point
from bodeb.training.hardware import Hardware
from bodeb.training.loop import Loop
from bodeb.training.progress import Progress
from bodeb.training.settings import TrainingSettings
from bodeb.training.subject import LanguageModelSubject, Subject
from bodeb.training.tokens import TokenStore, tokenise
from bodeb.training.trainee import Trainee


def train(
    corpus: Corpus,
    out: Path,
    settings: TrainingSettings,
    bayes: BayesSettings | None = None,
    overwrite: bool = False,
    baseline: BaselineSettings | None = None,
) -> ModelCard:
    corpus = corpus.for_training()
    bayes, baseline = settings_for(settings.method, bayes), baseline_settings_for(settings.method, baseline)
    subject: Subject = (
        BaselineSubject(settings, baseline) if baseline else LanguageModelSubject(settings, bayes)
    )
    settings = subject.settings
    run = {**settings.model_dump(mode="json"), **subject.own_settings, "corpus": corpus.fingerprint}
    processes = Processes(settings.device, settings.shard)
    checkpoint = Checkpoint(out, writes=processes.is_main)
    gpus = [processes.device] if processes.device.type == "cuda" else []
    with exclusive(out) if processes.is_main else nullcontext(), torch.random.fork_rng(gpus):
        processes.wait()
        start = starting_point(out, checkpoint, run, overwrite)
        processes.wait()
        if isinstance(start, ModelCard):
            log.info("%s is already trained with these settings. --overwrite trains it again.", out)
            return start
        if not start.step:
            start.phases = subject.phases
        try:
            return _train(corpus, out, subject, processes, checkpoint, start)
        except torch.OutOfMemoryError:
            raise BodebError(f"{processes.device} ran out of memory. {memory.advice(settings)}") from None


def _train(
    corpus: Corpus,
    out: Path,
    subject: Subject,
    processes: Processes,
    checkpoint: Checkpoint,
    progress: Progress,
) -> ModelCard:
    settings = subject.settings
    inherited = read_card(Path(settings.base)) if settings.base else None
    system = settings.system if settings.system is not None or not inherited else inherited.system
    tokenizer, limit = subject.open(corpus, system)
    renderer = Renderer(tokenizer, settings.rendering or (inherited.rendering if inherited else None))

    corpus.warn_of_leaks("validation")
    store = tokenise(corpus, "train", renderer, limit if settings.regime == "dialogues" else None, system)
    held_out = tokenise(corpus, "validation", renderer, limit, system)
    hardware = Hardware.of(settings, processes.device)
    learner = subject.trainee(store, processes, hardware)
    if progress.step:
        checkpoint.restore(learner, progress)
        log.info("Resuming from step %d.", progress.step)
    else:
        checkpoint.remove()
        log.info("Training %s on %s tokens of %s.", settings.method, f"{store.total_tokens:,}", corpus.name)
    Loop(
        learner,
        _updates(store, subject, renderer, limit),
        batches.validation_sample(held_out, hardware.validation_tokens),
        settings,
        processes,
        checkpoint,
        progress,
        out / LOG,
    ).run()

    best = progress.best
    assert best is not None
    if best.nll > progress.validations[0].nll:
        log.warning(
            "training made validation perplexity worse. Try a lower --learning-rate, or more dialogues."
        )
    card = ModelCard(
        method=settings.method,
        base=settings.base,
        rendering=renderer.style,
        context_limit=limit,
        system=system,
        noise_seed=derive_seed("noise", settings.seed) % 2**31,
        corpus_fingerprint=corpus.fingerprint,
        settings={key: value for key, value in progress.run.items() if key != "corpus"},
        training={"steps": progress.step, "tokens": progress.tokens, "best": best.model_dump()},
        decoding=subject.decoding,
    )
    if best.step != progress.step:
        checkpoint.restore_best(learner, best.step)
    _publish(learner, tokenizer, card, out, checkpoint, processes)
    return card


def _updates(store: TokenStore, subject: Subject, renderer: Renderer, limit: int) -> Iterator[batches.Update]:
    settings = subject.settings
    if settings.regime != "dialogues":
        of_one_text = batches.by_chunks if settings.regime == "chunks" else batches.by_padded_dialogues
        return of_one_text(store, settings.batch_tokens, limit, settings.seed)
    if settings.batch_replies:
        of_replies = batches.by_shuffled_replies if subject.shuffles_replies else batches.by_replies
        return of_replies(store, settings.batch_replies, renderer.separators, settings.seed)
    return batches.by_tokens(store, settings.batch_tokens, settings.seed)


def _publish(
    learner: Trainee, tokenizer: Any, card: ModelCard, out: Path, checkpoint: Checkpoint, processes: Processes
) -> None:
    """The checkpoint goes last, so that a crash at any point here leaves a run that can be resumed."""
    staged = checkpoint.folder / "finished"
    if processes.is_main:
        shutil.rmtree(staged, ignore_errors=True)
    processes.wait()
    learner.save(staged)
    if processes.is_main:
        tokenizer.save_pretrained(staged)
        install(staged, out, card)
    checkpoint.remove()
    processes.wait()
