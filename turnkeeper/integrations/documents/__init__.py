"""A folder of the user's documents: finding them, reading them as text, and searching them."""
