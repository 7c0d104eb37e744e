"""Starts the command line."""

import gc

YOUNG_OBJECTS = 2_000_000


def run() -> None:
    # A check builds large trees and frees little, so the collector's usual pace costs a third of its time.
    gc.set_threshold(YOUNG_OBJECTS)
    from repolint.cli import main

    try:
        main()
    finally:
        gc.freeze()  # spares the interpreter's last collection


if __name__ == "__main__":
    run()
