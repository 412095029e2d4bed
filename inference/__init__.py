"""How a model is fitted and measured: tensors in, frozen records out."""
