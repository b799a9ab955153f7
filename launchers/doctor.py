"""`unimove doctor`, for launchers that take a script."""

import sys

from unimove_dist.cli.main import main

if __name__ == "__main__":
    main(["doctor", *sys.argv[1:]])
