"""The rule families. A wheel holds them here; a checkout keeps them in its top-level rules/ folder."""

import os

if not any(name.endswith(".md") for name in os.listdir(__path__[0])):
    __path__.append(os.path.join(os.path.dirname(os.path.dirname(__path__[0])), "rules"))
