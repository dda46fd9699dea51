"""Works out what a cell, a script or a function needs, and makes a bundle of it."""
