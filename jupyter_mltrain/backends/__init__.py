"""Where runs run: one interface, a registry, and a folder for each back end."""
