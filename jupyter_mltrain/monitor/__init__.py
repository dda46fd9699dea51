"""Finds, follows, queries and stops runs. Every front end shares it."""
