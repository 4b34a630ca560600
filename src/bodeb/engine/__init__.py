"""One batched engine on token ids, in which every row has its own weight draw."""
