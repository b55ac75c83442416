"""What the checks of several labs use."""
