"""States that are split over the devices of a mesh."""
