# In the checkout: conda env create -f environment.yml
# Then, in the environment, for whole C++ programs: python -m warplab_setup --nvcc
# This file cannot put nvcc in a folder of its own, and Numba would take conda-forge's for its compiler.
# The packages come from pip, because conda-forge can solve to a numba-cuda that is far too old.
# This file cannot ask whether there is a GPU. With none, docs/reference/install.md has a smaller route.
name: warplab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[lab]
