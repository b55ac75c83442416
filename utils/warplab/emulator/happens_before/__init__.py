"""What the race check remembers: who last used each byte, and what orders the accesses."""
