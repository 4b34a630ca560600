"""`bodeb generate`."""

import gc
from pathlib import Path
from textwrap import shorten
from typing import Annotated

from cyclopts import Parameter

from bodeb.corpus import CorpusOptions
from bodeb.engines.settings import LoadingSettings
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.support.terminal import printable

_SHORTFALLS_SHOWN = 20


def generate(
    model: str,
    corpus: str,
    /,
    *,
    out: Path,
    schema: Path | None = None,
    overwrite: bool = False,
    selection: Annotated[ReplySelection | None, Parameter(name="*", group="Contexts")] = None,
    decoding: Annotated[DecodingSettings | None, Parameter(name="*", group="Decoding")] = None,
    loading: Annotated[LoadingSettings | None, Parameter(name="*", group="Hardware")] = None,
    reading: Annotated[CorpusOptions | None, Parameter(name="*", group="Reading the corpus")] = None,
) -> None:
    """Reply to a file of prompts, or to a corpus's test contexts. The same command again resumes.

    Parameters
    ----------
    model
        A model folder, a Hub name, a GGUF file, or a server's address such as `http://127.0.0.1:11434#llama3.2`.
    corpus
        Prompts, a line or a row each; or a corpus's file, folder, archive or known name.
    out
        The file to write: `.jsonl`, `.csv` or `.parquet`.
    schema
        A JSON Schema that every reply must fit.
    overwrite
        Replace that file instead of resuming it.
    """
    from bodeb.jobs.generate.generate import write_replies
    from bodeb.replying.prompting import PromptSettings

    gc.set_threshold(5000)  # at the usual 700, walking the replies in flight takes a fifth of a fast run
    settings = selection or ReplySelection(), decoding or DecodingSettings(), loading or LoadingSettings()
    prompting = PromptSettings(schema=schema)
    done = write_replies(model, corpus, out, reading or CorpusOptions(), *settings, prompting, overwrite)
    counts = {
        "replies": done.rows,
        "of them marked as repeats": done.repeats,
        "repeats dropped": done.dropped,
        "too long and skipped": done.too_long,
    }
    print(printable(f"{out}: {', '.join(f'{count:,} {what}' for what, count in counts.items() if count)}."))
    if done.short:
        lacking = sum(lacks for _, lacks in done.short)
        print(
            f"The model ran dry for {len(done.short):,} of the prompts, which are {lacking:,} short in all:"
        )
    for prompt, lacks in sorted(done.short, key=lambda each: -each[1])[:_SHORTFALLS_SHOWN]:
        print(printable(f"{lacks:>7,} short: {shorten(prompt, 90) if ' ' in prompt[:80] else prompt[:90]}"))
