"""Replies to prompts or to a corpus, in a file that a rerun resumes."""
