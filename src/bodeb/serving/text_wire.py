"""The answer of `/v1/completions`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from bodeb.engines.protocol import Generated, Token
from bodeb.serving.bodies import TextRequest
from bodeb.serving.wire import LEAST_LOGPROB, Wire, WireObject, measures


class TextWire(Wire[TextRequest]):
    prefix, kind, chunk_kind = "cmpl-", "text_completion", "text_completion"

    def choice(self, index: int, reply: Generated) -> WireObject:
        return self._since(index, Generated(), self._echoing(reply))

    def news(self, index: int, before: Generated | None, reply: Generated) -> Iterator[WireObject]:
        if reply != before:
            yield self._since(index, self._echoing(before or Generated()), self._echoing(reply))

    def _echoing(self, reply: Generated) -> Generated:
        if not reply.echoed:
            return reply
        if self.request.max_tokens == 0:
            reply = replace(reply, text="", tokens=())
        elif reply.finish_reason and not reply.tokens:
            # Harnesses drop the last entry as the new token, so one that ended the text needs an entry too.
            reply = replace(reply, tokens=(Token(""),))
        text = "".join(token.text for token in reply.echoed) + reply.text
        return replace(reply, text=text, tokens=reply.echoed + reply.tokens)

    def _since(self, index: int, before: Generated, reply: Generated) -> WireObject:
        tokens = reply.tokens[len(before.tokens) :]
        return measures(reply) | {
            "index": index,
            "text": reply.text[len(before.text) :],
            "finish_reason": reply.finish_reason,
            "logprobs": None if self.request.logprobs is None else _logprobs(tokens, len(before.text)),
        }


def _logprobs(tokens: Sequence[Token], offset: int) -> WireObject:
    def likeliest(token: Token) -> WireObject:
        """Where two tokens read alike, the likelier stands."""
        ranked = reversed(token.alternatives)
        return {data.decode(errors="backslashreplace"): max(odds, LEAST_LOGPROB) for data, odds in ranked}

    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob and max(token.logprob, LEAST_LOGPROB) for token in tokens],
        "top_logprobs": [None if token.logprob is None else likeliest(token) for token in tokens],
        "text_offset": list(accumulate((len(token.text) for token in tokens), initial=offset))[:-1],
    }
