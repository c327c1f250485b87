"""Creates an Ed25519 key pair for signing reports.

The private key goes to FILE, and the public key to FILE.pub.
"""

from __future__ import annotations

import os

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import WrongUsage, write
from accelscope.cli.report_flags import plain_failures
from accelscope.model.text import inert

OPERANDS = "FILE"
EXAMPLES = """\
  accelscope keygen fleet.pem
  accelscope appraise --key fleet.pem --out reports
  accelscope verify reports --trust fleet.pem.pub
"""


def declare(parser: Parser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE",
        help="the file for the private key; an existing file is never replaced",
    )


def run(options: Options) -> int:
    if not os.path.basename(options.file) or os.path.isdir(options.file):
        raise WrongUsage(f"{options.file!r} is not a file's name, such as fleet.pem")
    with plain_failures():
        from accelscope.reports.keys import fingerprint, generate_key, load_public_keys

        public = generate_key(options.file)
        (key,) = load_public_keys(public)
    write(
        f"Private key  {inert(options.file)} (keep it secret)\n"
        f"Public key   {inert(str(public))} (for --trust)\n"
        f"Fingerprint  {fingerprint(key)}\n"
    )
    return 0
