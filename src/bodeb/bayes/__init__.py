"""Gaussian weights on a stock Hugging Face network. Knows nothing of dialogue.

Equation numbers are those of Lee, Lee and Gan, "An Empirical Bayes Framework for Open-Domain Dialogue
Generation". The network's own parameters are the posterior means, and keep their names.
"""
