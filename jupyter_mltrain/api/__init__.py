"""The public handles, and the functions that return them."""
