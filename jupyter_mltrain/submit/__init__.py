"""Turns code, steps or a spec, with their options, into a run or a schedule."""
