"""What the user asks for, as validated plain data: options, settings and names."""
