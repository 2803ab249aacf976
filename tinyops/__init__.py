"""Benchmark scores for every training checkpoint, from about 100 items each."""

import os

import lazy_loader

from tinyops import privacy

privacy.set_defaults(privacy.NO_TELEMETRY)
# Mirrors of the hub advise a time-out of years, but its HTTP client overflows beyond 24 days.
if len(os.getenv("HF_HUB_ETAG_TIMEOUT", "")) > 6:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "999999"

# The public names are listed in __init__.pyi, and loaded late so that `import tinyops` costs a training script nothing.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
