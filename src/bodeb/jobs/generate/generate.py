"""From what `bodeb generate` is given to a `Run`: the file, the questions and the model."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bodeb.corpus import Corpus, CorpusOptions, open_corpus
from bodeb.corpus.prompts import read_prompts
from bodeb.corpus.sources.files import resolve
from bodeb.engines.opening import runs_elsewhere
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.generate.migrations import as_begun
from bodeb.jobs.generate.questions import of_contexts, of_prompts, sampled
from bodeb.jobs.generate.rows import JsonLines, rows_in
from bodeb.jobs.generate.run import Run, RunCounts
from bodeb.models.held_out import held_out
from bodeb.replying.model import Model, replier_of
from bodeb.replying.prompting import PromptSettings
from bodeb.replying.replier import load_replier
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.support.errors import BodebError
from bodeb.support.files import check_output, exclusive

if TYPE_CHECKING:
    from bodeb.models.processes import Processes


def write_replies(
    model: Model | str | Path,
    source: Any,
    out: Path,
    reading: CorpusOptions,
    selection: ReplySelection,
    decoding: DecodingSettings,
    loading: LoadingSettings,
    prompting: PromptSettings,
    overwrite: bool = False,
) -> RunCounts:
    """Whatever is wrong with the input or the output is said before the model is loaded."""
    file = _checked_file(out, source, may_resume=overwrite or not prompting.logits_processor)
    is_data = selection.unique or prompting.shape is not None
    prompts = None
    if not isinstance(source, Corpus):
        source = resolve(source)  # once, as a pipe can be read no more often
        prompts = read_prompts(source, reading, certain=is_data)
    if prompts is None:
        corpus = open_corpus(source, reading)
        named = selection.split if "split" in selection.model_fields_set else None
        unseen, split = held_out(corpus, _folder_of(model), named)
        contexts = unseen.contexts(split, selection.limit)
    else:
        questions = of_prompts(sampled(prompts, selection.limit), selection.system)

    with ExitStack() as held:
        if processes := _processes(model, selection, loading):
            loading = loading.model_copy(update={"device": str(processes.device)})
        if not processes or processes.is_main:
            held.enter_context(exclusive(out))
        if isinstance(model, Model):
            replier = replier_of(model)
        else:
            replier = load_replier(model, loading)
            held.callback(replier.engine.close)
        if prompts is None:
            questions = of_contexts(contexts, selection.system, replier, file.is_table)
        run = Run.of(replier, questions, selection, decoding, prompting)
        if prompts is None and not file.is_table:
            run.constants = {"seed": decoding.seed, "leaks": unseen.leaks}
            if not overwrite:
                run = held.enter_context(as_begun(run, file, corpus, loading))
        return run.write(file, overwrite, processes)


def _checked_file(out: Path, source: Any, *, may_resume: bool) -> JsonLines:
    file, reads = rows_in(out), [source] if isinstance(source, str | Path) else []
    check_output(out, reads, file.is_own)
    if file.growing != out:
        check_output(file.growing, reads, JsonLines.is_own)
    if not may_resume and any(path.exists() and path.stat().st_size for path in (out, file.growing)):
        raise BodebError(
            f"{out} exists, and there is no telling whether the same logits processors wrote it. Choose another "
            "file, or pass overwrite=True."
        )
    return file


def _folder_of(model: Model | str | Path) -> Path | None:
    if isinstance(model, Model):
        return replier_of(model).folder
    return None if runs_elsewhere(str(model)) else Path(model)


def _processes(
    model: Model | str | Path, selection: ReplySelection, loading: LoadingSettings
) -> "Processes | None":
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return None
    if selection.unique or runs_elsewhere(str(model)):
        raise BodebError("--unique, and a model on a server, need one process. Run the command by itself.")
    from bodeb.models.processes import Processes

    return Processes(loading.device)
