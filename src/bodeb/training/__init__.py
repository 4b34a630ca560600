"""One resumable loop for every method, with its batching and checkpoints."""
