"""The doctor says what is wrong with the set-up, a spec or a run, and how to fix it."""
