"""The `bodeb` command: the table of subcommands, and errors without tracebacks."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cyclopts import App, Parameter

from bodeb.cli.help import EVERYTHING, GroupedHelp
from bodeb.support.errors import BodebError
from bodeb.support.settings import TRUST_FLAG, TRUST_VARIABLE
from bodeb.support.terminal import log, printable, stderr

# Each is the function of that name in the module of that name, imported only when it is run.
COMMANDS = {
    "demo": "Train briefly on a bundled sample, then compare three ways of replying.",
    "data": "Describe and audit a corpus.",
    "train": "Train a dialogue model. The same command again resumes.",
    "convert": "Make a model Bayesian, with no training.",
    "calibrate": "Tune a model's variety on dialogues, or fit its confidence on questions.",
    "generate": "Reply to a file of prompts, or to a corpus's test contexts.",
    "evaluate": "Score replies from any system.",
    "compare": "Compare systems, with intervals, significance and a report.",
    "study": "Run a whole experiment from a recipe. The same command again resumes.",
    "chat": "Talk to a model in the terminal.",
    "serve": "Serve a model through OpenAI's API, with a chat page.",
    "rate": "Have people rate two or more systems' replies, blind.",
    "export": "Write the mean or one draw for transformers, vLLM, llama.cpp or Ollama.",
}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        stderr.print(prefix + printable(record.getMessage()), soft_wrap=True)


def _app(formatter: GroupedHelp | None = None) -> App:
    app = App(
        name="bodeb",
        help=f"Dialogue models with Bayesian weights.\n\nWith any command, `{TRUST_FLAG}` lets a model's own code run.",
        help_format="markdown",
        help_flags=["--help", "-h", EVERYTHING],
        help_formatter=formatter,
        default_parameter=Parameter(negative_iterable=()),
        result_action="return_none",
    )
    for position, (name, summary) in enumerate(COMMANDS.items()):
        app.command(f"bodeb.cli.{name}:{name}", name=name, help=summary, sort_key=position)
    return app


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int = 1) -> NoReturn:
    stderr.print(printable(message), soft_wrap=True)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        # Read once, when torch starts. Large tensors then take 512 times fewer page faults.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot carry every character
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.INFO)
    if os.environ.get("LOCAL_RANK") and os.environ.get("RANK", "0") != "0":  # one process speaks for all
        log.setLevel(logging.ERROR)
        _discard_stdout()
    arguments = sys.argv[1:] if arguments is None else arguments
    if TRUST_FLAG in arguments:
        os.environ[TRUST_VARIABLE] = "1"
        arguments = [each for each in arguments if each != TRUST_FLAG]
    formatter = GroupedHelp(
        next((each for each in arguments if each in COMMANDS), ""), EVERYTHING in arguments
    )
    try:
        _app(formatter)(arguments)
        formatter.show()
    except BodebError as error:
        _fail(f"error: {error}")
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again at exit.
        _discard_stdout()
        sys.exit(141)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"error: {where}{error.strerror or error}. Check the path, its permissions and the free space.")
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
