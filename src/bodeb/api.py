"""The public functions. Their keyword settings are the commands' flags, with underscores for hyphens."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bodeb.bayes.settings import BayesSettings, ConversionSettings
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engine.settings import DecodingSettings, LoadingSettings, ReplySelection
from bodeb.exporting.settings import ExportSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.replying.calibration.settings import CalibrationSettings
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import as_replies
from bodeb.scoring.reply import ListedLayout, lists_apart
from bodeb.support.settings import grouped
from bodeb.training.settings import TrainingSettings

if TYPE_CHECKING:
    from transformers import LogitsProcessor

    from bodeb.replying.model import Model
    from bodeb.scoring.choosing import Wishes
    from bodeb.scoring.comparison.comparison import Comparison
    from bodeb.scoring.evaluate import Scores


def train(corpus: Any, out: str | Path, *, overwrite: bool = False, **settings: Any) -> Path:
    """Train a model into the folder `out`, or resume doing so, and return the folder."""
    began = time.monotonic()
    from bodeb.replying.account.giving import train_and_account

    reading, training, bayes, baseline = grouped(
        settings, CorpusOptions, TrainingSettings, BayesSettings, BaselineSettings
    )
    train_and_account(open_corpus(corpus, reading), Path(out), (training, bayes, baseline), overwrite, began)
    return Path(out)


def convert(base: str | Path, out: str | Path, *, overwrite: bool = False, **settings: Any) -> Path:
    """Make a model Bayesian with no training, in the folder `out`, and return the folder."""
    from bodeb.training.conversion import convert_model

    conversion, bayes = grouped(settings, ConversionSettings, BayesSettings)
    convert_model(str(base), Path(out), conversion, bayes, overwrite)
    return Path(out)


def calibrate(model: str | Path, corpus: Any, **settings: Any) -> dict[str, Any]:
    """Choose a model folder's decoding on validation dialogues, store it there, and return every trial."""
    from bodeb.replying.calibration.calibrate import calibrate_model

    reading, search, loading = grouped(settings, CorpusOptions, CalibrationSettings, LoadingSettings)
    return calibrate_model(Path(model), open_corpus(corpus, reading), search, loading)


def load(model: str | Path, **settings: Any) -> "Model":
    """Open a model folder, or any Hugging Face causal language model, with settings such as `device`."""
    from bodeb.replying.loading import load_replier
    from bodeb.replying.model import Model

    return Model(load_replier(model, *grouped(settings, LoadingSettings)))


def generate(
    model: "Model | str | Path", corpus: Any, out: str | Path, *, overwrite: bool = False, **settings: Any
) -> Path:
    """Write replies to a corpus's test contexts into the file `out`, or resume doing so, and return the file."""
    from bodeb.replying.prompting import PromptSettings
    from bodeb.replying.replies_file import write_replies

    reading, selection, decoding, loading, prompting = grouped(
        settings, CorpusOptions, ReplySelection, DecodingSettings, LoadingSettings, PromptSettings
    )
    write_replies(
        model, open_corpus(corpus, reading), Path(out), selection, decoding, loading, overwrite, prompting
    )
    return Path(out)


def logits_processor(
    model: Any, tokenizer: Any, *, variety: float = 0.5, seed: int | None = None
) -> "LogitsProcessor":
    """The default decoder, for the `generate` of a transformers model. Rows with the same prompt are siblings."""
    from bodeb.replying.for_transformers import VariedDecoding

    return VariedDecoding(model, tokenizer, variety, seed)


def export(
    model: str | Path, out: str | Path, *, draw: int | None = None, overwrite: bool = False, **settings: Any
) -> Path:
    """Write the mean, or the draw with this seed, for other runtimes, and return the folder."""
    from bodeb.exporting.export import export_model

    (writing,) = grouped(settings, ExportSettings)
    export_model(str(model), Path(out), writing, draw, overwrite)
    return Path(out)


def evaluate(replies: Any, metrics: "Wishes" = None, **settings: Any) -> "Scores":
    """Score a file of replies, or a list of dicts with `context`, `response` and `reference`."""
    from bodeb.scoring.evaluate import evaluate as score

    layout, options = grouped(lists_apart(settings), ListedLayout, ScoreOptions)
    return score(as_replies(replies, layout), metrics, options)


def compare(
    systems: Mapping[str, Any] | Sequence[str | Path], metrics: "Wishes" = None, **settings: Any
) -> "Comparison":
    """Compare files of replies, or a dict from each system's name to its file or list of replies."""
    from bodeb.scoring.comparison.comparing import compare as run
    from bodeb.scoring.comparison.findings import CompareOptions

    return run(systems, metrics, *grouped(lists_apart(settings), CompareOptions, ScoreOptions, ListedLayout))
