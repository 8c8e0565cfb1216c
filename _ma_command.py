"""Where the `ma-transformer` command starts.

It stands outside the package because importing that takes seconds, during which a Ctrl-C or a broken install
would otherwise end in a traceback.
"""

import os
import signal
import sys


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # until the command sets its own handler
    try:
        from ma_transformer import cli
    except ImportError as error:
        if os.environ.get("MA_DEBUG") == "1":
            raise
        sys.exit(f"error: {error}")
    cli.main()
