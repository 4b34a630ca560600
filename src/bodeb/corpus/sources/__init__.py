"""Where a corpus comes from, and its bytes as text, rows and JSON values."""
