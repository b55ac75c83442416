"""Texture fetches, and loads and stores on surfaces."""
