"""The magics. Loading them imports nothing heavy."""
