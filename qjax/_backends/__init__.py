"""The ways to run a program, and the function that chooses among them."""
