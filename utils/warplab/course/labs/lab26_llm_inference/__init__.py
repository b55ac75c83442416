"""The checks of solutions/26_llm_inference.py."""
