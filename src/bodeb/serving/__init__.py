"""OpenAI's API and the chat page, and what the rating server shares with them."""
