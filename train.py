"""The same as `madqn train`."""

import sys

from madqn.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
