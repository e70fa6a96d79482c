"""The `jaxlife` script: `jaxlife train ...` is `python -m jaxlife.train ...`, and so on."""

import argparse
import sys
from importlib import import_module

COMMANDS = {
    "train": "train an agent, or go on with a run",
    "evaluate": "play many games, and print the means",
    "compare": "play several agents on the same games",
    "play": "play a game in the browser, beside an agent",
    "watch": "save a game as a page to replay, or as a GIF",
    "plot": "draw learning curves",
    "reproduce": "run a published study, or your own benchmark",
    "export": "save an agent as ONNX",
}


def main(argv: list[str] | None = None) -> None:
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("jaxlife", epilog="Each command has a --help of its own.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    import_module(f"jaxlife.{parser.parse_args(words[:1]).command}").main(words[1:])


if __name__ == "__main__":
    main()
