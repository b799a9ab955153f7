"""The script that deepspeed, torchrun, accelerate launch and srun start. It is `unimove train`."""

import sys

from unimove_dist.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
