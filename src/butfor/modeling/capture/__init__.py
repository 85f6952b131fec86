"""Reading a Python function as a structural model. Importing this package imports JAX.

The function is traced once, with a stand-in for every variable's value. Its source is first rewritten so that
operators, calls and branches go through `runtime`, which gives them Python's meaning on traced values.
"""
