"""Engines that other programs run, reached over HTTP. Imports no torch."""
