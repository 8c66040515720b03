"""Ensembles, probes, observations, Laplace and HMC, each written once against the interface of the engines."""
