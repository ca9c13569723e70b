"""Building the prompt: the window, the summary, recall and the token budget."""
