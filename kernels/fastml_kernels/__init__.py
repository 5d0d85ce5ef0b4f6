"""The compiled half of fastml: arrays in, arrays out, without scikit-learn.

Import the family that you need, such as `fastml_kernels.distance`.
"""
