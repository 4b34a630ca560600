"""Causal language models as dialogue models: methods, rendering, packed passes and the model folder."""
