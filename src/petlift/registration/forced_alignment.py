"""The provenance text of an output whose alignment check was skipped with `force=True`.

This module imports nothing, so that a workflow which skips the check does not load the registration code.
"""

ALIGNMENT_NOT_CHECKED = "not checked (--force)"
"""The value of a table's `alignment` column. It is stored in outputs, so it is the same for every interface."""
ALIGNMENT_NOT_CHECKED_SUFFIX = f"; alignment {ALIGNMENT_NOT_CHECKED}"
"""The suffix of an image's description."""
