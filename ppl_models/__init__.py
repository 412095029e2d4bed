"""What is assumed: priors, decoders and guides, as Pyro programs."""
