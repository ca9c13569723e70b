"""What the nodes work with: the state, the agent's parts, and the run that joins them."""
