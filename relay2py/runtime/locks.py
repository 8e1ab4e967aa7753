"""The lock under which code is compiled, loaded and registered."""

# A fork takes locks in the reverse order of their registration. Compiling needs those of this
# module and of the `logging` that it imports, so they must be registered before ours.
import concurrent.futures.thread  # noqa: F401
import os
import threading

# A fork waits for it, or the child would inherit it, and LLVM's own locks, from a thread that it
# does not have.
loading = threading.RLock()
os.register_at_fork(
    before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release
)
