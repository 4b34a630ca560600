"""The HTTP servers and their pages: `chat` for a model, `rating` for people's verdicts."""
