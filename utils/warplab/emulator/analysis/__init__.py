"""Static analysis of PTX: what can be known of a kernel without running it."""
