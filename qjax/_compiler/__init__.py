"""From a circuit's structure to a plan, in plain Python and NumPy. It never sees an angle."""
