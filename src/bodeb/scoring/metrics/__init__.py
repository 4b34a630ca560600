"""One file for each family of metrics. Each metric is a function from a `Sample` to a `Measurement`."""
