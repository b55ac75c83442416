"""What passes from a student's process to the trusted one, and how it is scored there."""
