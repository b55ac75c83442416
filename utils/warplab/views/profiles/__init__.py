"""The pictures and tables of a Profile."""
