"""OpenAI's chat completions, over one shared batch."""
