name: statenc
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - pyro-ppl>=1.9.1
  - arviz>=1
  - numba
  - pandas
  - scikit-learn
  - pip
  - pip:
      - -e .[test]
