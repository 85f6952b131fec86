import os

# The tests run in several processes, whose BLAS threads would spin against each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
