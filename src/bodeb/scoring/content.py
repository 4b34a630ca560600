"""The words of an English text that carry its content, as against its grammar and its manners."""

from collections.abc import Iterable

from bodeb.scoring.words import lemma, words


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = _listed("a an the")
HEDGES = _listed("maybe perhaps possibly probably either also even then")
_FUNCTION_WORDS = _listed("""
    i me my mine myself you your yours yourself he him his himself she her hers herself it its itself we us our ours
    ourselves they them their theirs themselves this that these those there here who whom whose what which when
    where why how some any each every all both other another such own something anything one
    am is are was were be been being have has had having do does did doing will would shall should can could may
    might must let to of in on at by for with from as into onto about over under up down out off than through
    and or but if so because while though although however too very really just quite still only more most much
    oh ah um uh hmm well okay ok sure course please actually definitely certainly honestly
    think say guess believe suppose reckon choose choice pick go going answer example
""")
_NO_CONTENT = ARTICLES | HEDGES | _FUNCTION_WORDS


def is_content(word: str) -> bool:
    """Denials are content, since they turn a meaning round."""
    return word.endswith("n't") or word.partition("'")[0] not in _NO_CONTENT


def content_lemmas(texts: Iterable[str]) -> list[str]:
    return [lemma(word.removesuffix("'s")) for text in texts for word in words(text) if is_content(word)]
