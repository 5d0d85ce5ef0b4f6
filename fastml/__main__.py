"""The command line: `python -m fastml demo`, `warmup` or `info`."""

import argparse
import importlib

from fastml._commands.families import FAMILIES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fastml")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="learn from real data, then race scikit-learn")
    demo.add_argument("--all", action="store_true", dest="every_family", help="show every family")
    warmup = commands.add_parser("warmup", help="compile the common kernels ahead of time")
    warmup.add_argument(
        "--only", nargs="+", choices=FAMILIES, default=list(FAMILIES), dest="families"
    )
    commands.add_parser("info", help="print versions, threads and the vector path in use")
    options = vars(parser.parse_args())
    importlib.import_module(f"fastml._commands.{options.pop('command')}").main(**options)


if __name__ == "__main__":
    main()
