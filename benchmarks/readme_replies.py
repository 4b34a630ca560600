"""The README's replies, as a Markdown table. The prompts were fixed first, and nothing is picked."""

import argparse

import bodeb

PROMPTS = (
    "Name a vegetable that I could grow on a balcony. Only its name.",
    "Write a one-sentence customer complaint about a late delivery.",
)

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model")
    model = bodeb.load(flags.parse_args().model)
    for prompt in PROMPTS:
        sets = model.answers(prompt, 5, mean=True, temperature=0.7), model.answers(prompt, 5)
        print(f"{prompt}\n\n| Temperature 0.7 | bodeb |\n|---|---|")
        for row in zip(*sets, strict=True):
            print("|", " | ".join(" ".join(each.text.split()) for each in row), "|")
