"""A teacher's CSV and .xlsx files."""
