"""`bodeb chat`."""

import contextlib
import secrets
import sys
from collections.abc import Iterable
from typing import Annotated

from cyclopts import Parameter

from bodeb.engines.protocol import Generated, Token
from bodeb.engines.settings import LoadingSettings
from bodeb.replying.settings import DecodingSettings
from bodeb.support.errors import BodebError
from bodeb.support.terminal import printable, stderr, stdout

_HELP = "/again gives another reply, /reset starts over, /quit leaves. Start with // to send a slash."
_SHADES = ((0.85, "underline red"), (0.6, "yellow"))


def _show(pieces: Iterable[Token], label: str) -> None:
    print(label, end="", flush=True)
    try:
        for piece in pieces:
            if style := next((style for least, style in _SHADES if piece.doubt >= least), None):
                stdout.print(printable(piece.text), style=style, end="", soft_wrap=True)
            else:
                print(printable(piece.text), end="", flush=True)
    finally:
        print()


def _show_measures(reply: Generated) -> None:
    if reply.confidence is not None:
        whose = " in the reply that was withheld" * reply.abstained
        stderr.print(
            f"confidence {reply.confidence:.0%}{whose}{' (uncalibrated)' * (not reply.calibrated)}",
            style="dim",
        )
    if reply.confidence_note:
        stderr.print(f"no confidence: {reply.confidence_note}", style="dim")
    if reply.dropped_turns:
        stderr.print(f"the oldest {reply.dropped_turns} turns no longer fit the window", style="dim")
    if measured := reply.uncertainty:
        stderr.print(
            f"uncertainty {measured.total:.2f} nats a token, of which epistemic {measured.epistemic:.3f}",
            style="dim",
        )


def chat(
    model: str,
    /,
    *,
    system: str | None = None,
    decoding: Annotated[DecodingSettings | None, Parameter(name="*", group="Decoding")] = None,
    loading: Annotated[LoadingSettings | None, Parameter(name="*", group="Hardware")] = None,
) -> None:
    """Talk to a model in the terminal. Without `--seed`, every chat has draws of its own.

    `--uncertainty` shades the words that the model was unsure of.

    Parameters
    ----------
    model
        A model folder, a Hub name, a GGUF file, or a server's address such as `http://127.0.0.1:11434#llama3.2`.
    system
        A persona, in place of the one stored with the model.
    """
    from bodeb.replying.chat import ChatSession
    from bodeb.replying.replier import load_replier

    decoding = decoding or DecodingSettings()
    if "seed" not in decoding.model_fields_set:
        decoding = decoding.model_copy(update={"seed": secrets.randbits(31)})
    session = ChatSession(load_replier(model, loading or LoadingSettings()), decoding, system)
    you, bot = ("you> ", "bot> ") if sys.stdin.isatty() else ("", "")
    if you:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (gives `input` line editing and history)
        stderr.print(_HELP, style="dim")
    while True:
        try:
            message = input(you).strip()
        except EOFError:
            return
        except UnicodeDecodeError:
            raise BodebError(f"standard input is not {sys.stdin.encoding} text. Convert it first.") from None
        try:
            match message.lower():
                case "":
                    continue
                case "/quit" | "/exit":
                    return
                case "/again":
                    _show(session.again(), bot)
                case "/reset":
                    session.reset()
                    stderr.print("Starting over.", style="dim")
                case command if command.startswith("/") and command[1:].isalpha():
                    stderr.print(_HELP, style="dim")
                case _:
                    _show(session.say(message[1:] if message.startswith("//") else message), bot)
            if session.last:
                _show_measures(session.last)
            session.last = None
        except BodebError as error:
            if not you and message.lower() != "/again":  # a script must not take a missing reply for success
                raise
            stderr.print(printable(str(error)), style="dim")
        except KeyboardInterrupt:
            stderr.print("Stopped; the last reply stands.", style="dim")
