"""Pictures and tables of results. Each has its own background, alt text and a plain-text form."""
