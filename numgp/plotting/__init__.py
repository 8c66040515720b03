"""Plots, movies and exports."""
