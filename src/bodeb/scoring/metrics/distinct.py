"""Dist-n (Li et al. 2016): distinct n-grams in all the replies, over their total number of words."""

import numpy as np

from bodeb.scoring.measurement import Measurement, Rows, ratio
from bodeb.scoring.sample import Sample


def distinct(sample: Sample, n: int) -> Measurement:
    text = sample.word_ids
    crosses_replies = sample.options.normalize == "authors"

    def on(rows: Rows) -> float:
        ids = text.joined(rows)
        count = max(len(ids) - n + 1, 0)
        grams = ids[:count]  # each n-gram is one number, in base `vocabulary`
        for shift in range(1, n):
            grams = grams * text.vocabulary + ids[shift : shift + count]
        if n > 1 and not crosses_replies:
            owner = np.repeat(np.arange(len(rows)), text.lengths[rows])
            grams = grams[owner[:count] == owner[n - 1 :]]
        changes = int(np.count_nonzero(np.diff(np.sort(grams))))
        return ratio(changes + (len(grams) > 0), len(ids))

    return Measurement(on, f"tok={sample.options.normalize},cross={'yes' if crosses_replies else 'no'}")
