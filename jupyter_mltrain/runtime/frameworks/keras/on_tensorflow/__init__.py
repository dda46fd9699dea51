"""The parts of Keras's support that need its TensorFlow backend, above all the split of a step."""
