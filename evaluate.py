"""The same as `madqn evaluate`."""

import sys

from madqn.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
