"""The default decoder against its rivals, and without each of its parts. Figures go to results/decoder/NAME.json.

A row that is already there is skipped, so a run resumes. Replies are kept in --work, to be read.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import harness  # noqa: F401  (before torch)
import torch
from decoder_rivals import diverse_beams, with_rule, xtc
from transformers import AutoModelForCausalLM, AutoTokenizer

import bodeb
from bodeb.corpus import CorpusOptions, open_corpus
from bodeb.engine import choices
from bodeb.engine.decoder import CONTRASTIVE, GREEDY, UNCALIBRATED, Decoder
from bodeb.engine.noise_size import noise_for
from bodeb.engine.settings import DecodingSettings, LoadingSettings
from bodeb.replying.calibration.trial import dist2_on_equal_words
from bodeb.replying.loading import load_replier
from bodeb.replying.messages import Generated, Prompt
from bodeb.scoring.evaluate import evaluate
from bodeb.scoring.options import ScoreOptions
from bodeb.scoring.reply import Reply

DATA, RESULTS = Path(__file__).with_name("data"), Path(__file__).parents[1] / "results" / "decoder"
RIGHT = ["distinct_right", "accuracy", "length", "cut_off"]
SIBLINGS = 8
UNCAPPED_GREEDY = UNCALIBRATED.dialled(0)

Job = Callable[[], dict[str, float]]


def records(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def sampling(temperature: float, min_p: float = 0.0) -> Decoder:
    return replace(GREEDY, temperature=temperature, min_p=min_p)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.row = options, ""
        self.model = load_replier(options.model, LoadingSettings(dtype=options.dtype))
        self.questions = records(DATA / "many-answers" / f"{options.split}.jsonl")
        self.write([Prompt(["Hello."])], UNCALIBRATED, 1)  # for the model's profile

    def write(
        self, prompts: list[Prompt], decoder: Decoder, cap: int | None, seed: int = 0
    ) -> list[Generated]:
        return list(
            self.model.generate(
                prompts, DecodingSettings(max_new_tokens=cap, seed=seed, batch_size=160), decoder
            )
        )

    def score(self, replies: list[Reply], metrics: list[str]) -> dict[str, float]:
        name = f"{self.options.name} {self.row}.jsonl".replace(":", "")
        (self.options.work / name).write_text("".join(json.dumps(asdict(reply)) + "\n" for reply in replies))
        return evaluate(replies, metrics, ScoreOptions(judge_dtype="auto")).metrics

    def ask(
        self,
        items: list[dict],
        how: Decoder | Callable,
        cap: int | None,
        metrics: list[str],
        count: int = SIBLINGS,
        *,
        seeds: bool = False,
    ) -> dict[str, float]:
        """`how` is a decoder, or a rival's rule. With `seeds`, each reply is a request of its own."""
        prompts = [
            Prompt(item.get("turns") or [item["question"]], item.get("system"), range(count))
            for item in items
        ]
        if not isinstance(how, Decoder):
            written = with_rule(self.model, prompts, how, cap)
        elif seeds:
            apart = [replace(prompt, draws=range(n, n + 1)) for prompt in prompts for n in range(count)]
            written = self.write(apart, how, cap)
        else:
            written = self.write(prompts, how, cap)
        asked = [(prompt, item) for prompt, item in zip(prompts, items, strict=True) for _ in range(count)]
        replies = [
            Reply(tuple(prompt.turns), reply.text, tuple(item["answers"]), None, reply.finish_reason)
            for (prompt, item), reply in zip(asked, written, strict=True)
        ]
        self.last = replies
        return self.score(replies, metrics)

    def noise(self, nats: float) -> float:
        prompts = [
            Prompt([item["question"]]) for item in records(DATA / "many-answers" / "validation.jsonl")[:6]
        ]
        texts = [
            (self.model.encode(prompt, 8)[0], self.model.renderer.encode(reply.text))
            for prompt, reply in zip(prompts, self.write(prompts, GREEDY, 6), strict=True)
        ]
        return noise_for(self.model.scheduler.runner, texts, nats, self.model.card.noise_seed)

    def without(self, part: str) -> ExitStack:
        sampler, stack = self.model.scheduler.sampler, ExitStack()
        profile = sampler.profile
        if part == "the probe":
            probe = torch.cat([profile.probe[:-1] * 1e-9, torch.ones(1)])
            stack.enter_context(patch.object(sampler, "profile", replace(profile, probe=probe)))
        elif part == "function words":
            every = [text.strip()[:1].isalnum() for text in profile.texts]
            stack.enter_context(patch.object(sampler, "profile", replace(profile, specific=every)))
        return stack


def answers(bench: Bench) -> Iterator[tuple[str, Job]]:
    """With no flags."""
    ask = partial(bench.ask, bench.questions, cap=None, metrics=RIGHT)
    yield "siblings", partial(ask, UNCALIBRATED)
    yield "seeds", partial(ask, UNCALIBRATED, seeds=True)
    yield "greedy", partial(ask, UNCAPPED_GREEDY, count=1)


def rivals(bench: Bench) -> Iterator[tuple[str, Job]]:
    """At 20 tokens a reply. Every setting of every rival is reported."""
    ask = partial(bench.ask, bench.questions, cap=20, metrics=RIGHT)
    yield "Greedy", partial(ask, GREEDY, count=1)
    for variety in (0.5, 0.1, 0.25, 1):
        yield f"Ours: {variety}", partial(ask, UNCALIBRATED.dialled(variety))
    for temperature, min_p, threshold, penalty, nats in ((0.7, 0.1, 0.1, 2, 0.4), (0.4, 0.3, 0.2, 0.8, 0.1)):
        yield f"Temperature: {temperature}", partial(ask, sampling(temperature))
        yield f"Min-p: {min_p}", partial(ask, sampling(1.5, min_p))
        yield f"XTC: {threshold}", partial(ask, xtc(threshold))
        yield f"Diverse beam search: {penalty}", partial(ask, diverse_beams(penalty))
        yield (
            f"Weight noise: {nats}",
            lambda nats=nats: ask(replace(GREEDY, noise=(size := bench.noise(nats)))) | {"noise": size},
        )


def stock(bench: Bench) -> Iterator[tuple[str, Job]]:
    """Our decoder inside transformers' own `generate`. It compares with "rivals: Ours: 0.5"."""

    def measured() -> dict[str, float]:
        tokenizer = AutoTokenizer.from_pretrained(bench.options.model, padding_side="left")
        network = AutoModelForCausalLM.from_pretrained(
            bench.options.model, dtype=bench.options.dtype or "auto"
        )
        varied, replies = bodeb.logits_processor(network, tokenizer, seed=0), []
        for at in range(0, len(bench.questions), 10):
            items = bench.questions[at : at + 10]
            talks = [[{"role": "user", "content": each["question"]}] for each in items]
            inputs = tokenizer.apply_chat_template(
                talks, add_generation_prompt=True, padding=True, return_tensors="pt"
            )
            ids = network.generate(
                **inputs,
                logits_processor=[varied],
                do_sample=True,
                num_return_sequences=SIBLINGS,
                max_new_tokens=20,
            )
            texts = tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
            asked = [item for item in items for _ in range(SIBLINGS)]
            replies += [
                Reply((item["question"],), text, tuple(item["answers"]))
                for item, text in zip(asked, texts, strict=True)
            ]
        return bench.score(replies, RIGHT[:2])

    yield "transformers", measured


def parts(bench: Bench) -> Iterator[tuple[str, Job]]:
    ask = partial(bench.ask, bench.questions, cap=20, metrics=RIGHT)

    def lacking(part: str) -> dict[str, float]:
        with bench.without(part):
            return ask(UNCALIBRATED)

    def unfaded() -> dict[str, float]:
        with patch.object(choices, "_FADE", 1):
            return ask(UNCALIBRATED)

    yield "no avoidance", partial(ask, UNCALIBRATED, seeds=True)
    yield "no chance", partial(ask, replace(UNCALIBRATED, temperature=0.0))
    yield "no probe", partial(lacking, "the probe")
    yield "no function words", partial(lacking, "function words")
    yield "no fading", unfaded
    yield "with noise", lambda: ask(replace(UNCALIBRATED, noise=bench.noise(0.1)))


def one_answer(bench: Bench) -> Iterator[tuple[str, Job]]:
    """The last 40 SciQ questions, and CoQA's stories 20, 60 and 100, were used to design the probe."""
    folder = bench.options.data / "questions"
    sciq = [
        {"question": each["question"], "answers": [each["answer"]]}
        for each in records(folder / "sciq.jsonl")[:300]
    ]
    coqa = []
    for story in records(folder / "coqa.jsonl")[::4]:
        turns = []
        for turn in story["turns"]:
            turns.append(turn["question"] if turns else f"{story['story']}\n\n{turn['question']}")
            coqa.append({"turns": list(turns), "answers": turn["answers"]})
            turns.append(turn["answers"][0])

    def both(items: list[dict]) -> dict[str, float]:
        """Side by side, so that a prompt is read once."""
        prompts, settings = (
            [Prompt(each.get("turns") or [each["question"]]) for each in items],
            DecodingSettings(max_new_tokens=32),
        )
        bench.model.scheduler.runner.favour_latency()
        tickets = [
            [bench.model.submit(prompt, settings, decoder) for decoder in (UNCALIBRATED, GREEDY)]
            for prompt in prompts
        ]
        while bench.model.tickets:
            bench.model.step()
        found = {}
        for name, own in zip(("ours", "greedy"), zip(*tickets, strict=True), strict=True):
            replies = [
                Reply(tuple(ticket.prompt.turns), ticket.replies[0].text, tuple(item["answers"]))
                for ticket, item in zip(own, items, strict=True)
            ]
            found |= {
                f"{name} {metric}": value
                for metric, value in bench.score(replies, ["accuracy", "length"]).items()
            }
        return found | {
            "same reply": statistics.fmean(a.replies[0].text == b.replies[0].text for a, b in tickets)
        }

    yield "SciQ", partial(both, sciq)
    yield "CoQA", partial(both, coqa[:300])


def facts(bench: Bench) -> Iterator[tuple[str, Job]]:
    items = records(DATA / "facts" / f"{bench.options.split}.jsonl")

    def quoted(decoder: Decoder) -> dict[str, float]:
        """Corrupted: the fact is not there, but its first or last five characters are."""
        bench.ask(items, decoder, None, ["length"], count=1)
        found = [(reply.references[0], reply.response) for reply in bench.last]
        corrupted = [fact not in text and (fact[:5] in text or fact[-5:] in text) for fact, text in found]
        return {"quoted": sum(fact in text for fact, text in found), "corrupted": sum(corrupted)}

    for name, decoder in {"ours": UNCALIBRATED, "greedy": UNCAPPED_GREEDY, "contrast": CONTRASTIVE}.items():
        yield name, partial(quoted, decoder)


def chats(bench: Bench) -> Iterator[tuple[str, Job]]:
    scripts = [each["turns"] for each in records(DATA / "chats" / f"{bench.options.split}.jsonl")]

    def talk(decoder: Decoder) -> dict[str, float]:
        bench.model.scheduler.runner.favour_latency()
        histories, replies = [() for _ in scripts], []
        for said in zip(*scripts, strict=True):
            asked = [(*history, text) for history, text in zip(histories, said, strict=True)]
            written = bench.write([Prompt(turns) for turns in asked], decoder, None)
            replies += [
                Reply(turns, each.text, (), str(n), each.finish_reason)
                for n, (turns, each) in enumerate(zip(asked, written, strict=True))
            ]
            histories = [(*turns, each.text) for turns, each in zip(asked, written, strict=True)]
        return bench.score(replies, ["ruts", "cut_off", "length"])

    yield "ours", partial(talk, UNCALIBRATED)
    yield "greedy", partial(talk, UNCAPPED_GREEDY)


def novelty(bench: Bench) -> Iterator[tuple[str, Job]]:
    """Every other prompt was used in the design. These are 40 of the rest."""
    unseen = records(bench.options.data / "questions" / "noveltybench.jsonl")[::2]
    items = [{"question": each["prompt"], "answers": []} for at, each in enumerate(unseen) if at % 5]
    ask = partial(bench.ask, items, cap=64, metrics=["distinct_answers", "semantic_diversity", "coherence"])
    yield "ours", partial(ask, UNCALIBRATED)
    yield "temperature 0.7", partial(ask, sampling(0.7))
    yield "temperature 1", partial(ask, sampling(1.0))


def dialogue(bench: Bench) -> Iterator[tuple[str, Job]]:
    corpus = open_corpus(bench.options.data / "dailydialog", CorpusOptions(exclude_leaks=True))
    contexts = corpus.contexts(bench.options.split, 300)
    items = [{"turns": each.turns, "answers": [each.reference]} for each in contexts]

    def measured(decoder: Decoder) -> dict[str, float]:
        found = bench.ask(items, decoder, None, ["coherence", "nasl", "loops"], count=1)
        ours, theirs = dist2_on_equal_words(
            [each.response for each in bench.last], [each.reference for each in contexts]
        )
        return found | {"share of human Dist-2": ours / theirs}

    systems = {"ours": UNCALIBRATED, "greedy": GREEDY}
    for name, decoder in (systems | {"temperature 0.9": sampling(0.9), "contrast": CONTRASTIVE}).items():
        yield name, partial(measured, decoder)


def cost(bench: Bench) -> Iterator[tuple[str, Job]]:
    def seconds_a_step(decoder: Decoder, count: int, topic: str) -> float:
        start = time.perf_counter()
        written = bench.write([Prompt([f"Tell me a story about {topic}."], draws=range(count))], decoder, 40)
        return (time.perf_counter() - start) / max(len(each.tokens) for each in written)

    def ratios() -> dict[str, float]:
        systems = ((GREEDY, 1), (UNCALIBRATED, 1), (UNCALIBRATED, SIBLINGS))
        rounds = [
            [seconds_a_step(*system, topic) for system in systems] for topic in ("a fox", "a ship", "a clock")
        ]
        return {
            name: statistics.median(times[at] / times[0] for times in rounds)
            for at, name in ((1, "one"), (2, "eight"))
        }

    yield "against greedy", ratios


ROWS = {
    row.__name__: row
    for row in (answers, rivals, stock, parts, one_answer, facts, chats, novelty, dialogue, cost)
}

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("rows", nargs="+", choices=ROWS)
    flags.add_argument("--model", required=True, type=Path, help="a Bayesian model folder")
    flags.add_argument(
        "--data", type=Path, help="holds questions/{sciq,coqa,noveltybench}.jsonl and dailydialog/"
    )
    flags.add_argument(
        "--work", required=True, type=Path, help="a folder for replies, outside the repository"
    )
    flags.add_argument("--split", default="test", choices=["validation", "test"])
    flags.add_argument("--dtype")
    flags.add_argument("--only", default="", help="a pattern that a row's name must hold")
    arguments = flags.parse_args()
    arguments.name = arguments.model.name
    arguments.work.mkdir(parents=True, exist_ok=True)
    file = (RESULTS if arguments.split == "test" else arguments.work) / f"{arguments.name}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    lab = Bench(arguments)
    for row_name in arguments.rows:
        for system, job in ROWS[row_name](lab):
            lab.row = f"{row_name}: {system}"
            done = file.exists() and lab.row in json.loads(file.read_text())
            if not done and re.search(arguments.only, lab.row):
                figures = {name: round(value, 4) for name, value in job().items() if value is not None}
                stored = (json.loads(file.read_text()) if file.exists() else {}) | {lab.row: figures}
                lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in stored.items()]
                file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
                print(lab.row, figures, flush=True)
