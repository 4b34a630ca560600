"""A command's help: its few common flags first, and then the rest in groups."""

from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel
from rich.console import Console, ConsoleOptions
from rich.table import Table

EVERYTHING = "--help-all"
_DECODING = ["--variety", "--seed", "--max-new-tokens", "--device"]
# Flags that a command takes by itself, such as --out, are common unless it puts them in a group.
COMMON = {
    "data": ["--speaker", "--format"],
    "train": ["--base", "--method", "--minutes", "--epochs", "--system", "--lora-rank"],
    "convert": ["--method", "--alpha", "--system"],
    "calibrate": ["--minutes", "--accuracy", "--coherence-budget", "--device"],
    "generate": ["--limit", "--draws", "--unique", *_DECODING],
    "evaluate": ["--contexts", "--references"],
    "compare": ["--baseline"],
    "chat": ["--uncertainty", *_DECODING],
    "serve": ["--host", "--port", "--api-key", *_DECODING],
    "rate": ["--summary", "--limit", "--port"],
}
# A large class of settings is shown as several groups. A flag that is not here stays in its command's group.
PARTS = {
    "Training": {
        "When to stop": ["--max-steps", "--patience", "--min-improvement"],
        "What the model sees": ["--regime", "--rendering", "--context-limit"],
        "Validation": ["--validate-every", "--validation-tokens"],
        "Hardware": ["--device", "--dtype", "--micro-batch-tokens", "--activation-checkpointing", "--shard"],
    },
    "Decoding": {
        "Weight noise": ["--noise", "--fixed-draw", "--independent", "--noise-seed"],
        "Confidence": ["--confidence", "--min-confidence", "--abstain", "--fallback", "--uncertainty"],
        "Hardware": ["--batch-size"],
    },
}
_FIRST = "Common"


class GroupedHelp(DefaultFormatter):
    """Takes the panels that cyclopts would print, and prints them rearranged."""

    def __init__(self, command: str, explains_all: bool) -> None:
        super().__init__()
        self._common, self._explains_all = COMMON.get(command, []), explains_all
        self._groups: dict[str, list[HelpEntry]] = {_FIRST: []}
        self._console: Console | None = None

    def __call__(self, console: Console, options: ConsoleOptions, panel: HelpPanel) -> None:
        if panel.format == "command":
            super().__call__(console, options, panel)
            return
        self._console = console
        for entry in panel.entries:
            self._groups.setdefault(self._group_of(entry, str(panel.title)), []).append(entry)

    def _group_of(self, entry: HelpEntry, title: str) -> str:
        names = set(entry.names)
        if title in ("Arguments", "Parameters") or names.intersection(self._common):
            return _FIRST
        return next(
            (part for part, flags in PARTS.get(title, {}).items() if names.intersection(flags)), title
        )

    def show(self) -> None:
        if not (console := self._console):
            return
        named = Table(box=None, show_header=False, padding=(0, 1))
        named.add_column(style="bold", no_wrap=True)
        for title, entries in sorted(self._groups.items(), key=lambda group: (group[0] != _FIRST, group[0])):
            if title == _FIRST or self._explains_all:
                super().__call__(console, console.options, HelpPanel("parameter", title, entries=entries))
            else:
                named.add_row(title, " ".join(name for entry in entries for name in entry.names))
        if named.rows:
            console.print(f"\nOther flags, which {EVERYTHING} explains:", named)
