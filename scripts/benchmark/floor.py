"""The least that a checker can do: parse a folder's JSON files and safetensors headers, and judge nothing."""

import json
import os
import sys

if __name__ == "__main__":
    for entry in os.scandir(sys.argv[1]):
        with open(entry, "rb") as file:
            if entry.name.endswith(".safetensors"):
                json.loads(file.read(int.from_bytes(file.read(8), "little")))
            elif entry.name.endswith(".json"):
                json.load(file)
