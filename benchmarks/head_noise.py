"""The noise that a Bayesian head puts on the logits, for any models at the same alpha.

With sigma = alpha * |W|, the logit of token v has the standard deviation alpha * sqrt(sum_d (W_vd * h_d)^2), so a few
large units of the last hidden state h decide it.
"""

import argparse

import torch

from bodeb.corpus import open_corpus
from bodeb.models.pretrained import load_network, load_tokenizer

_LIKELIEST = 10


@torch.inference_mode()
def measured(model: str, dialogues: list[tuple[str, ...]], alpha: float) -> list[float]:
    """Medians over the last turns' tokens: the largest |h_d|, and the noise on the likeliest tokens, in nats."""
    tokenizer, network = load_tokenizer(model), load_network(model, torch.float32).eval()
    head, rows = network.get_output_embeddings().weight, []
    for *context, reply in dialogues:
        before, ids = (tokenizer.encode(text) for text in (tokenizer.eos_token.join([*context, ""]), reply))
        hidden = network.base_model(torch.tensor([before + ids])).last_hidden_state[0, len(before) - 1 :]
        likeliest = head[(hidden @ head.T).topk(_LIKELIEST).indices]
        noise = alpha * (likeliest * hidden[:, None]).norm(dim=2).mean(1)
        rows.append(torch.stack([hidden.abs().amax(1), noise], dim=1))
    return torch.cat(rows).median(0).values.tolist()


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("corpus")
    flags.add_argument("models", nargs="+")
    flags.add_argument("--alpha", type=float, default=0.05)
    flags.add_argument("--contexts", type=int, default=50)
    given = flags.parse_args()
    contexts = open_corpus(given.corpus).contexts("validation", given.contexts)
    for name in given.models:
        unit, nats = measured(name, [(*each.turns[-2:], each.reference) for each in contexts], given.alpha)
        print(f"{name}: the largest hidden unit is {unit:.0f}, and the noise {nats:.2f} nats.")
