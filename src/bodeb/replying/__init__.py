"""A conversation in, replies out, on any engine: the decoder's choice, confidence and handing over."""
