"""Terms: the one form that mechanisms, expressions and weights all take.

A term is an operation applied to terms. Equal terms are the same object, and operations on constants are carried
out at once, so computations that agree across worlds merge without anyone looking for them.
"""
