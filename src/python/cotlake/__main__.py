"""The `cotlake` command."""

import signal
import sys

from . import _native


def main() -> None:
    # The command handles Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["cotlake", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
