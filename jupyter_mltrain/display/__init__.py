"""Shows a run in a cell, a terminal, a widget or a report."""
