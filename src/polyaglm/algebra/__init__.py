"""Likelihood terms, designs, priors and the Gaussian update."""
