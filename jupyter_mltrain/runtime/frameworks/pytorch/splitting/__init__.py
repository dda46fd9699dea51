"""Makes a training loop that was written for one process data-parallel.

Every worker runs the whole loop on the same batches. Inside a call of a model, each computes only
its own rows, for as long as the operations keep the rows apart. Any other operation gets whole
tensors, and so does the loop. A missing rule therefore costs time, and never changes a result.
"""
