"""Terms: the expression graph in which mechanisms, expressions and weights are all written.

A term is an operation applied to terms. Equal terms are the same object (hash-consing), and operations on constants are
carried out at once (constant folding), so computations that agree across worlds merge by themselves.
"""
