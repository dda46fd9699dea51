"""Ways to draw a snapshot: HTML, text, a terminal, a plotly figure and JSON."""
