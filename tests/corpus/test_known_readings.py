"""The shared inputs that have been misread before. Their contents are model-written."""

import json

import pytest

import bodeb
from bodeb.scoring.replies import read_replies


def test_files_that_were_misread(shared_data, turns):
    def folded(dialogues):
        return sorted([" ".join(turn.split()) for turn in one] for one in dialogues)

    folder = shared_data / "misread"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        if "refuse" in expected:
            with pytest.raises(bodeb.BodebError, match=f"(?i){expected['refuse']}"):
                turns(folder / name)
        elif "responses" in expected:
            assert [reply.response for reply in read_replies(folder / name)] == expected["responses"], name
        else:
            assert folded(turns(folder / name)) == folded(expected["dialogues"]), name
