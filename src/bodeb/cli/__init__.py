"""Argument parsing and printing. Modules here import torch only inside the command that needs it."""
