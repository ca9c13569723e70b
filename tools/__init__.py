"""The built-in tools, one a file. A new file here is offered with no other change."""
