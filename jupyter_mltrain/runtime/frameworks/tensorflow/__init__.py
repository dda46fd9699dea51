"""Distributes, reports and resumes TensorFlow code that knows nothing of us.

Only `support` may be imported without loading TensorFlow.
"""
