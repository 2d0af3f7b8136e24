"""The back end for circuits that keep the number of ones, which holds only that sector."""
