"""Decoding on token ids alone, for every method: request, scheduler, block cache, runner, sampler."""
