"""Work whose result is a file: generate, calibrate, convert, train and its account, export."""
