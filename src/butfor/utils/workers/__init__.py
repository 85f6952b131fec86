"""Where work runs. `in_parallel` uses this machine's cores, and `spread` a cluster's if one is in use.

Callers cut their work into items whose sizes and seeds do not depend on the machine, and results come back in order.
So an answer is the same however many cores or workers there are.
"""

from butfor.utils.workers.cluster import Parcel, Shared, current_client, spread, using
from butfor.utils.workers.threads import aside, checkpoint, cores, in_parallel, one_blas_thread, remembered

__all__ = [
    "Parcel",
    "Shared",
    "aside",
    "checkpoint",
    "cores",
    "current_client",
    "in_parallel",
    "one_blas_thread",
    "remembered",
    "spread",
    "using",
]
