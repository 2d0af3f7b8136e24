"""What is read from a final state, whole or split over devices: means, variances, marginals."""
