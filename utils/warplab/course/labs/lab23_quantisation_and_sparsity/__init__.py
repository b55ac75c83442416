"""The checks of solutions/23_quantisation_and_sparsity.py."""
