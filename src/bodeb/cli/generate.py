"""`bodeb generate`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engine.settings import DecodingSettings, LoadingSettings, ReplySelection
from bodeb.support.terminal import printable


def generate(
    model: str,
    corpus: str,
    /,
    *,
    out: Path,
    overwrite: bool = False,
    selection: Annotated[ReplySelection | None, Parameter(name="*", group="Contexts")] = None,
    decoding: Annotated[DecodingSettings | None, Parameter(name="*", group="Decoding")] = None,
    loading: Annotated[LoadingSettings | None, Parameter(name="*", group="Hardware")] = None,
    reading: Annotated[CorpusOptions | None, Parameter(name="*", group="Reading the corpus")] = None,
) -> None:
    """Reply to a corpus's test contexts. The same command again resumes.

    Parameters
    ----------
    model
        A model folder, or any Hugging Face causal language model.
    corpus
        A file, a folder of splits, an archive or a known name.
    out
        The JSON Lines file to write.
    overwrite
        Replace that file instead of resuming it.
    """
    opened = open_corpus(corpus, reading)

    from bodeb.replying.replies_file import write_replies

    settings = selection or ReplySelection(), decoding or DecodingSettings(), loading or LoadingSettings()
    count = write_replies(model, opened, out, *settings, overwrite)
    print(printable(f"{out}: {count:,} replies."))
