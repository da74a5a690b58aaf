"""The `ppe` command."""

import signal
import sys

from ppe import _native


def main() -> int:
    # Python's own handler would only take note of Ctrl-C, and wait for the command to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["ppe", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
