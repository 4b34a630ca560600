"""The README's three sets of siblings, as a Markdown table. The questions were fixed first, and nothing is picked."""

import argparse

import bodeb

QUESTIONS = (
    "Name a vegetable that I could grow on a balcony.",
    "Suggest one hobby for a rainy weekend, in a few words.",
    "What is the capital of Australia?",
)

if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model")
    model = bodeb.load(flags.parse_args().model)
    sets = [model.answers(each, 4, system="Answer in a few words.", uncertainty=False) for each in QUESTIONS]
    print("|", " | ".join(QUESTIONS), "|\n|---|---|---|")
    for row in zip(*sets, strict=True):
        print("|", " | ".join(f"{' '.join(each.text.split())} ({each.confidence:.0%})" for each in row), "|")
