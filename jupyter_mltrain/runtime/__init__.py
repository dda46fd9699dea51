"""The program that runs in every replica.

It needs Python 3.9, the standard library and cloudpickle. Anything else (TensorFlow, NumPy,
IPython) is imported only where the user's code or values call for it.
"""
