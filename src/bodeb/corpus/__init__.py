"""Files -> `Dialogue`; splits and audit. Imports no torch."""

from bodeb.corpus.corpus import Corpus, open_corpus
from bodeb.corpus.dialogue import Context, Dialogue
from bodeb.corpus.options import CorpusOptions

__all__ = ["Context", "Corpus", "CorpusOptions", "Dialogue", "open_corpus"]
