"""`bodeb data`: describe and audit a corpus."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.table import Table
from rich.text import Text

from bodeb.corpus import CorpusOptions, Dialogue, open_corpus
from bodeb.corpus.audit import SAMPLE_DIALOGUES, audit, evenly_spaced
from bodeb.corpus.entropy import plot_entropy, positional_entropy
from bodeb.corpus.export import write_messages
from bodeb.corpus.reading import describe_entry
from bodeb.support.files import outputs
from bodeb.support.terminal import log, printable, stdout

_TURNS_SHOWN = 8
_BARS = "▁▂▃▄▅▆▇█"


def data(
    corpus: str,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    out: Path | None = None,
    plot: Path | None = None,
    examples: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 3,
    options: Annotated[CorpusOptions | None, Parameter(name="*", group="Corpus")] = None,
) -> None:
    """Describe and audit a corpus.

    Parameters
    ----------
    corpus
        A file, folder, archive or Hugging Face dataset, or one of dailydialog, empatheticdialogues,
        cornell and ubuntu.
    as_json
        Print the findings as JSON.
    out
        Write the corpus to this file as `messages` JSON Lines.
    plot
        Draw positional entropy to this .png, .svg or .pdf file.
    examples
        How many dialogues to show.
    """
    with outputs(out, plot, reads=[corpus]):
        opened = open_corpus(corpus, options)
        findings = audit(opened)
        sample = evenly_spaced(opened, opened.splits[0], SAMPLE_DIALOGUES)
        findings["positional_entropy"] = positional_entropy(
            turn for dialogue in sample for turn in dialogue.turns
        )
        if plot:
            plot_entropy(findings["positional_entropy"], plot)
            log.info(f"Wrote the plot to {plot}")
        if out:
            log.info(f"Wrote {write_messages(opened, out):,} dialogues to {out}")
    if as_json:
        print(json.dumps(findings, indent=2))
        return
    _show_reading(findings)
    for dialogue in evenly_spaced(opened, opened.splits[0], examples):
        _show_dialogue(dialogue, opened.splits[0])
    _show_sizes(findings["splits"])
    _show_repetition(findings)
    _show_entropy(findings["positional_entropy"])


def _line(text: str) -> None:
    stdout.print(printable(text), soft_wrap=True)


def _heading(text: str) -> None:
    stdout.print(f"\n{printable(text)}", style="bold", soft_wrap=True)


def _one_line(text: str, width: int) -> str:
    text = printable(" ".join(text[: 4 * width].split()))
    return text if len(text) <= width else text[: width - 3] + "..."


def _show_reading(findings: dict[str, Any]) -> None:
    encodings = f" ({', '.join(findings['encodings'])})" if findings["encodings"] else ""
    _line(f"Corpus    {findings['name']}")
    _line(f"Format    {', '.join(findings['formats'])}{encodings}")
    for layout in findings["layouts"]:
        _line(f"Layout    {layout}")
    if speakers := list(findings["speakers"].items())[:8]:
        _line(f"Speakers  {', '.join(f'{name} ({turns:,})' for name, turns in speakers)}")
    for label, key in (("Skipped", "skipped"), ("Note", "notes")):
        for entry in findings[key]:
            _line(f"{label:10}{describe_entry(entry)}")
    if findings["masking"]:
        _line(f"Private   {findings['masking']}")


def _show_dialogue(dialogue: Dialogue, split: str) -> None:
    _heading(f"Dialogue {_one_line(dialogue.id, 60)} of {split} (* marks a scored turn)")
    grid = Table.grid(padding=(0, 1))
    grid.add_column(min_width=1)
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    if dialogue.system:
        grid.add_row("", "system", Text(_one_line(dialogue.system, 300)))
    # With one speaker chosen, the first scored turn may be far down.
    start = max(0, dialogue.replies[0] - _TURNS_SHOWN // 2)
    if start:
        grid.add_row("", "", f"({start} earlier)")
    for position, turn in enumerate(dialogue.turns[start : start + _TURNS_SHOWN], start):
        speaker = dialogue.speakers[position] if dialogue.speakers else "AB"[position % 2]
        grid.add_row(
            "*" * (position in dialogue.replies), Text(_one_line(speaker, 20)), Text(_one_line(turn, 300))
        )
    if (rest := len(dialogue.turns) - start - _TURNS_SHOWN) > 0:
        grid.add_row("", "", f"({rest} more)")
    stdout.print(grid)


def _show_sizes(splits: dict[str, dict[str, Any]]) -> None:
    _heading("Sizes (lengths are median / 95th percentile / longest)")
    table = Table("", box=None, pad_edge=False)
    for split in splits:
        table.add_column(split, justify="right")
    for key in ("dialogues", "turns", "replies", "duplicates"):
        table.add_row(
            "scored replies" if key == "replies" else key, *(f"{sizes[key]:,}" for sizes in splits.values())
        )
    for key in ("turns_per_dialogue", "words_per_turn"):
        spreads = ("{median:.0f} / {p95:.0f} / {max:,}".format(**sizes[key]) for sizes in splits.values())
        table.add_row(key.replace("_", " "), *spreads)
    stdout.print(table)
    if drawn := [split for split, sizes in splits.items() if sizes["origin"] == "drawn" and split != "train"]:
        _line(f"Held out here, with duplicates kept together: {' and '.join(drawn)}.")


def _show_repetition(findings: dict[str, Any]) -> None:
    if findings["commonest_replies"]:
        _heading(f"Commonest replies in {next(iter(findings['splits']))}")
    for reply in findings["commonest_replies"]:
        _line(f"{reply['count']:>8,} {reply['share']:>7.2%}  {_one_line(reply['text'], 60)}")
    if findings["overlap"]:
        _heading("Overlap between splits, ignoring case and punctuation")
    for overlap in findings["overlap"]:
        share = overlap["pairs"] / max(1, overlap["of_pairs"])
        _line(
            f"{overlap['split']} in {overlap['with']}: {overlap['dialogues']:,} dialogues, "
            f"{overlap['pairs']:,} of {overlap['of_pairs']:,} pairs ({share:.1%})"
        )
    if any(overlap["pairs"] and overlap["with"] == "train" for overlap in findings["overlap"]):
        excluded = findings["leaks_excluded"]
        _line(
            "The sizes above exclude the pairs in train."
            if excluded
            else "No held-out figure counts the pairs in train."
        )


def _show_entropy(curves: dict[str, list[Any]]) -> None:
    values = curves["utterances"] + curves["chunks"]
    low, high = min(values), max(values)
    _heading(f"Positional entropy, {low:.1f} to {high:.1f} bits (--plot FILE.png draws it)")
    bars = _BARS if stdout.encoding.startswith("utf") else "_.-=+*#@"
    for label, key in (("utterances", "utterances"), ("random chunks", "chunks")):
        heights = (round((len(bars) - 1) * (value - low) / (high - low or 1)) for value in curves[key])
        _line(f"{label:15}{''.join(bars[height] for height in heights)}")
