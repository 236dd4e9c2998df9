"""``python -m fuel_stream``, which is the ``fuel-stream`` command."""

import sys

from fuel_stream.cli import main

if __name__ == "__main__":
    sys.exit(main())
