"""One offline HTML page: the graph of kernels beside the Relay source, the Python and the TIR."""

from relay2py.debug.page.document import diagnosis_page, inspection_page, profile_page

__all__ = ["diagnosis_page", "inspection_page", "profile_page"]
