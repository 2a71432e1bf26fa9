"""``python -m choicefit``."""

import sys

from choicefit.cli import main

if __name__ == "__main__":
    sys.exit(main())
