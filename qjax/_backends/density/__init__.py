"""The back end for mixed states: real Pauli vectors, and Pauli transfer matrices in windows."""
