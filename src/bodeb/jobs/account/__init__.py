"""What training did to a model: a few cheap measures before and after, plain verdicts, and a page."""
