"""Simulations whose amplitudes are split over the devices of a mesh."""
