"""Text in, text out: a loaded model, conversations, replies files and calibration."""
