"""Which threads run next: divergence, waiting, and loops that do not end."""
