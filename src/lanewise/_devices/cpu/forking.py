"""Keeps a fork from starting a child in the middle of a compile or of one of our late imports."""

import os
import threading

# A fork waits for whoever holds it. It also keeps LLVM to one thread at a time.
no_fork = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )
