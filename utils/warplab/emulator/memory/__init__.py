"""A launch's memory: its regions, where its arguments lie, and which bytes it touches."""
