"""Choosing a model's decoding on validation dialogues."""
