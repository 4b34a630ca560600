"""From a corpus to a model folder."""

import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from bodeb.bayes.settings import BayesSettings
from bodeb.corpus import Corpus
from bodeb.errors import BodebError
from bodeb.files import exclusive
from bodeb.models import pretrained
from bodeb.models.folder import ModelCard, install, read_card
from bodeb.models.methods import settings_for
from bodeb.models.processes import Processes
from bodeb.models.rendering import Renderer
from bodeb.seeds import derive_seed
from bodeb.terminal import log
from bodeb.training import batches, memory
from bodeb.training.checkpoint import Checkpoint
from bodeb.training.destination import LOG, starting_point
from bodeb.training.learner import Hardware, Learner
from bodeb.training.loop import Loop
from bodeb.training.progress import Progress
from bodeb.training.settings import TrainingSettings
from bodeb.training.tokens import TokenStore, tokenise


def train(
    corpus: Corpus,
    out: Path,
    settings: TrainingSettings,
    bayes: BayesSettings | None = None,
    overwrite: bool = False,
) -> ModelCard:
    corpus = corpus.for_training()
    settings, bayes = settings.filled(), settings_for(settings.method, bayes)
    run = {**settings.model_dump(mode="json"), **(bayes.model_dump(mode="json") if bayes else {})}
    run["corpus"] = corpus.fingerprint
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
        try:
            return _train(corpus, out, settings, bayes, processes, checkpoint, start)
        except torch.OutOfMemoryError:
            raise BodebError(f"{processes.device} ran out of memory. {memory.advice(settings)}") from None


def _train(
    corpus: Corpus,
    out: Path,
    settings: TrainingSettings,
    bayes: BayesSettings | None,
    processes: Processes,
    checkpoint: Checkpoint,
    progress: Progress,
) -> ModelCard:
    tokenizer = pretrained.load_tokenizer(settings.base)
    if settings.scratch:
        config = pretrained.scratch_config(settings.scratch, tokenizer, settings.context_limit)
    else:
        config = pretrained.load_config(settings.base)
    inherited = read_card(Path(settings.base))
    renderer = Renderer(tokenizer, settings.rendering or (inherited.rendering if inherited else None))
    system = settings.system if settings.system is not None or not inherited else inherited.system
    limit = pretrained.choose_context_limit(config, settings.context_limit)

    chunks = settings.regime == "chunks"
    corpus.warn_of_leaks("validation")
    store = tokenise(corpus, "train", renderer, None if chunks else limit, system)
    hardware = Hardware.of(settings, processes.device)
    held_out = tokenise(corpus, "validation", renderer, limit, system)
    memory.check_fit(config, settings, bayes, processes, limit if chunks else int(store.lengths.max()))

    torch.manual_seed(derive_seed("initial weights", settings.seed))
    learner = Learner(_starting_network(config, settings, hardware), settings, bayes, processes)
    if progress.step:
        checkpoint.restore(learner, progress)
        log.info("Resuming from step %d.", progress.step)
    else:
        checkpoint.remove()
        log.info("Training %s on %s tokens of %s.", settings.method, f"{store.total_tokens:,}", corpus.name)
    Loop(
        learner,
        _updates(store, settings, renderer, limit),
        batches.validation_sample(held_out, hardware.validation_tokens),
        kl_weight(bayes, settings, store),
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
    )
    if best.step != progress.step:
        checkpoint.restore_best(learner, best.step)
    _publish(learner, tokenizer, card, out, checkpoint, processes)
    return card


def _starting_network(config: Any, settings: TrainingSettings, hardware: Hardware) -> Any:
    if settings.scratch:
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    # Only frozen weights may be held in half precision.
    return pretrained.load_network(settings.base, hardware.dtype if settings.lora_rank else torch.float32)


def _updates(
    store: TokenStore, settings: TrainingSettings, renderer: Renderer, limit: int
) -> Iterator[batches.Update]:
    if settings.regime == "chunks":
        return batches.by_chunks(store, settings.batch_tokens, limit, settings.seed)
    if settings.batch_replies:
        return batches.by_replies(store, settings.batch_replies, renderer.separators, settings.seed)
    return batches.by_tokens(store, settings.batch_tokens, settings.seed)


def kl_weight(bayes: BayesSettings | None, settings: TrainingSettings, store: TokenStore) -> float:
    """What multiplies the KL in a loss that holds the NLL of one token."""
    if bayes is None:
        return 0.0
    if bayes.kl_scaling == "elbo":  # equation 3, divided through by the number of scored tokens
        return bayes.kl_weight / (store.total_tokens if settings.regime == "chunks" else store.scored_tokens)
    usual_replies = settings.batch_tokens * int(store.replies.sum()) / store.total_tokens
    return bayes.kl_weight / (settings.batch_replies or max(1.0, usual_replies))


def _publish(
    learner: Learner, tokenizer: Any, card: ModelCard, out: Path, checkpoint: Checkpoint, processes: Processes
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
