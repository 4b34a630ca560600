"""Plain verdicts on a run, from its log and from a look at the model before and after."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from bodeb.jobs.account.looks import COPIED_WORDS, FACTS, SAMPLES, Look, Questions
from bodeb.scoring.words import ngram_f1, words
from bodeb.training.progress import Validation

_FACTS_LEARNT = 0.8
_STILL_FALLING = 0.05
_RISEN = 0.05
_COPIES = 0.25
_KEPT = 0.7
_PROSE_TIMES = 2.0
_FEWEST_FACTS, _LEAST_VARIETY = 8, 1.5
"""A base model with less had nothing to lose."""


class RunVerdict(NamedTuple):
    topic: str
    is_warning: bool
    says: str


def _closeness(
    first: Validation, kept: Validation, questions: Questions, before: Look, after: Look
) -> RunVerdict:
    references = [words(each.reference) for each in questions.held_out]
    if not references:
        return RunVerdict(
            "Closeness",
            True,
            "Whether it worked is unknown: every validation reply is also in training data.",
        )
    found = f"perplexity on yours went from {first.perplexity:.1f} to {kept.perplexity:.1f}"
    agreeing = [kept.nll < first.nll]
    if before.replies and after.replies:
        # F1, so that neither a long reply nor a short one gains by its length.
        was, now = (
            fmean(map(ngram_f1, map(words, own), references)) for own in (before.replies, after.replies)
        )
        found += f", and its {len(references)} replies share {now:.0%} of their words with yours, against {was:.0%}"
        agreeing.append(now > was)
    how = "closer" if all(agreeing) else "not clearly closer" if any(agreeing) else "no closer"
    than = "the base model's were" if before.replies else "at the start"
    return RunVerdict(
        "Closeness", not all(agreeing), f"Held-out replies are {how} to yours than {than}: {found}."
    )


def _facts(questions: Questions, before: Look, after: Look) -> RunVerdict:
    facts = questions.facts
    if not facts:
        return RunVerdict(
            "Facts", False, "Your replies state no numbers, names or addresses for it to learn."
        )
    was, now = (
        [fact.is_in(reply) for fact, reply in zip(facts, look.replies_on_facts or [], strict=False)]
        for look in (before, after)
    )
    found = f"it gives {sum(now)} of {len(facts)} numbers, names and addresses that your replies give"
    found += f", against {sum(was)} before" * bool(was)
    if sum(now) >= _FACTS_LEARNT * len(facts):
        return RunVerdict("Facts", False, f"It has learnt the facts in your data: {found}.")
    advice = "Facts that must be right belong in a prompt, not in the weights."
    return RunVerdict("Facts", True, f"It has not learnt the facts in your data: {found}. {advice}")


def answers(
    first: Validation, kept: Validation, questions: Questions, before: Look, after: Look
) -> list[RunVerdict]:
    """Whether it worked."""
    return [_closeness(first, kept, questions, before, after), _facts(questions, before, after)]


def _learning(log: Sequence[Validation], kept: int) -> Iterator[RunVerdict]:
    first, last = log[0], log[-1]
    if last.phase == "adversarial":  # which gives up perplexity on purpose
        return
    own = [row for row in log[1:] if row.phase == last.phase]
    middle = min(
        [first, *own[:-1]], key=lambda row: abs(row.step - (own[0].step * bool(last.phase) + last.step) / 2)
    )
    lowest = min(first.nll, *(row.nll for row in own))
    has_memorised = last.epochs > 1 and (last.train_nll or math.inf) < min(first.nll, last.nll)
    rise = f"from {math.exp(lowest):.1f} to {last.perplexity:.1f}"
    if last.nll > lowest + _RISEN and has_memorised:
        advice = f"Step {kept} was kept. Add dialogues, or train for fewer epochs."
        yield RunVerdict("Overfitting", True, f"It overfits: validation perplexity rose {rise}. {advice}")
    elif min(row.nll for row in own) > first.nll or last.nll > lowest + _RISEN:
        says = f"Training made it worse: validation perplexity rose {rise}."
        yield RunVerdict("Learning", True, says)
    else:
        fall = 1 - math.exp(last.nll - middle.nll)
        change = f"perplexity {'fell' if fall > 0 else 'rose'} {abs(fall):.0%} after step {middle.step}"
        if fall > _STILL_FALLING:
            yield RunVerdict(
                "Plateau",
                True,
                f"The run was too short to reach a plateau: {change}. A larger budget goes on from it.",
            )
        else:
            yield RunVerdict("Plateau", False, f"It has levelled off: {change}.")
        yield RunVerdict(
            "Overfitting", False, "It does not overfit: validation perplexity ended near its lowest."
        )


def _copying(after: Look) -> Iterator[RunVerdict]:
    if after.copied is not None:
        found = (
            f"{after.copied:.0%} of replies to training contexts have {COPIED_WORDS} words in a row of theirs"
        )
        if after.copied >= _COPIES:
            yield RunVerdict(
                "Copying", True, f"It copies its training lines: {found}. Others could read them out of it."
            )
        else:
            yield RunVerdict("Copying", False, f"It does not copy its training lines: {found}.")


def _ability(before: Look, after: Look) -> Iterator[RunVerdict]:
    found, lost = [], False
    if (
        before.facts_right is not None
        and after.facts_right is not None
        and before.facts_right >= _FEWEST_FACTS
    ):
        found.append(
            f"it answers {after.facts_right} of {FACTS} easy questions, against {before.facts_right} before"
        )
        lost = after.facts_right < _KEPT * before.facts_right
    if before.prose_perplexity and after.prose_perplexity:
        found.append(
            f"perplexity on plain prose went from {before.prose_perplexity:.0f} to {after.prose_perplexity:.0f}"
        )
        lost |= after.prose_perplexity > _PROSE_TIMES * before.prose_perplexity
    if found:
        says = f"It has {'lost' if lost else 'kept its'} general ability: {', and '.join(found)}."
        yield RunVerdict("General ability", lost, says)


def _variety(before: Look, after: Look) -> Iterator[RunVerdict]:
    if before.variety is not None and after.variety is not None and before.variety >= _LEAST_VARIETY:
        lost = after.variety < _KEPT * before.variety
        found = f"different right answers in {SAMPLES} samples went from {before.variety:.1f} to {after.variety:.1f}"
        yield RunVerdict("Variety", lost, f"It has {'lost' if lost else 'kept its'} variety: {found}.")


def checks(log: Sequence[Validation], kept: int, before: Look, after: Look) -> list[RunVerdict]:
    """Only on what was measured."""
    return [
        *_learning(log, kept),
        *_copying(after),
        *_ability(before, after),
        *_variety(before, after),
    ]
