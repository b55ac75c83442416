"""What a lab's cells call: check, hint, gain and find_fault."""
