"""`--pool`, which both checkers take."""

import argparse

from harness.proxy import Config


def parse_settings(text: str) -> Config:
    pairs = [part.partition(":") for part in text.split(",")]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise argparse.ArgumentTypeError("write settings as in 'hedge: off, timeout: 2s'")
    return {name.strip(): value.strip() for name, _, value in pairs}


def add_pool_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pool", type=parse_settings, default={}, metavar="SETTINGS",
                        help="more settings for the pool, as in 'hedge: off, timeout: 2s'")
