"""Defining tools, finding them, and the one executor that runs them."""
