"""Draws a snapshot as HTML, text, a plotly figure or JSON."""
