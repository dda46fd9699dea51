"""Distributes, reports and resumes TensorFlow code that knows nothing of us.

Only `compat` may be imported without loading TensorFlow.
"""
