"""What a check says about a kernel's answer, beyond right or wrong."""
