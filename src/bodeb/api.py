"""The public functions. Their keyword settings are the commands' flags, with underscores for hyphens."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bodeb.bayes.settings import BayesSettings, ConversionSettings
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engines.settings import LoadingSettings
from bodeb.jobs.calibration.settings import CalibrationSettings
from bodeb.jobs.export.settings import ExportSettings
from bodeb.models.baseline_settings import BaselineSettings
from bodeb.replying.settings import DecodingSettings, ReplySelection
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.replies import as_replies
from bodeb.scoring.reply import ListedLayout, lists_apart
from bodeb.support.settings import grouped
from bodeb.training.settings import TrainingSettings

if TYPE_CHECKING:
    from bodeb.replying.model import Model
    from bodeb.scoring.choosing import Wishes
    from bodeb.scoring.comparison.comparison import Comparison
    from bodeb.scoring.evaluate import Scores


def train(
    corpus: Any, out: str | Path, *, teacher: str | None = None, overwrite: bool = False, **settings: Any
) -> Path:
    """Train a model into the folder `out`, or resume doing so, and return the folder."""
    from bodeb.jobs.train import train_model

    reading, training, bayes, baseline = grouped(
        settings, CorpusOptions, TrainingSettings, BayesSettings, BaselineSettings
    )
    train_model(corpus, reading, Path(out), (training, bayes, baseline), teacher and str(teacher), overwrite)
    return Path(out)


def convert(base: str | Path, out: str | Path, *, overwrite: bool = False, **settings: Any) -> Path:
    """Make a model Bayesian with no training, in the folder `out`, and return the folder."""
    from bodeb.jobs.convert import convert_model

    conversion, bayes = grouped(settings, ConversionSettings, BayesSettings)
    convert_model(str(base), Path(out), conversion, bayes, overwrite)
    return Path(out)


def calibrate(model: str | Path, corpus: Any, **settings: Any) -> dict[str, Any]:
    """Choose a model's decoding on dialogues, or fit its confidence on questions. Store that, and return it."""
    from bodeb.jobs.calibration.calibrate import calibrate_model

    reading, search, loading = grouped(settings, CorpusOptions, CalibrationSettings, LoadingSettings)
    return calibrate_model(str(model), open_corpus(corpus, reading), search, loading)[0]


def load(model: str | Path, **settings: Any) -> "Model":
    """Open a model folder, a Hub name, a GGUF file or a server's address, with settings such as `device`."""
    from bodeb.replying.model import Model
    from bodeb.replying.replier import load_replier

    return Model(load_replier(model, *grouped(settings, LoadingSettings)))


def generate(
    model: "Model | str | Path", corpus: Any, out: str | Path, *, overwrite: bool = False, **settings: Any
) -> Path:
    """Write replies to prompts, or to a corpus's test contexts, into `out`, or resume doing so, and return it."""
    from bodeb.jobs.generate.generate import write_replies
    from bodeb.replying.prompting import PromptSettings

    reading, selection, decoding, loading, prompting = grouped(
        settings, CorpusOptions, ReplySelection, DecodingSettings, LoadingSettings, PromptSettings
    )
    write_replies(model, corpus, Path(out), reading, selection, decoding, loading, prompting, overwrite)
    return Path(out)


def export(
    model: str | Path, out: str | Path, *, draw: int | None = None, overwrite: bool = False, **settings: Any
) -> Path:
    """Write the mean, or the draw with this seed, for other runtimes, and return the folder."""
    from bodeb.jobs.export.export import export_model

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
