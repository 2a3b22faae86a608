import sys

from tgmetrics_gpu.cli import main

if __name__ == "__main__":
    sys.exit(main())
