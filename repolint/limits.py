"""How much of an untrusted repo we read. Each limit lies above what real repos need; docs/limits.md lists them."""

FILES = 200_000
TEXT_BYTES = 128 * 2**20
CODE_BYTES = 4 * 2**20  # a syntax tree takes a hundred times the memory of its source
CARD_BYTES = 10 * 2**20
YAML_DEPTH = 100
YAML_NODES = 1_000_000
STRAY_HEADERS = 256

HUB_CONNECTIONS = 16
HUB_ATTEMPTS = 5
HUB_BACKOFF_SECONDS = 0.25
HUB_TIMEOUT_SECONDS = 20.0
HUB_WAIT_SECONDS = 30.0
HUB_SKIPPED_BYTES = 8 * 2**20

STAGED_FILES = 2000
STAGED_BYTES = 2**30
DEEP_SECONDS = 600.0
DEEP_MEMORY = 8 * 2**30
SMOKE_SECONDS = 3600.0
SMOKE_MEMORY_SHARE = 0.9
