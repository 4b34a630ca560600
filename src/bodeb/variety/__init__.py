"""A set of replies that really differ, from any engine: decide what to say, then say it. Imports no torch."""
