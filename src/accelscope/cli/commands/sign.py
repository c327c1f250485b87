"""Signs reports that `appraise --unsigned` wrote.

The files are changed in place. An existing signature is never replaced.
"""

from __future__ import annotations

from accelscope.cli.options import Options, Parser
from accelscope.cli.output import warn, write
from accelscope.cli.report_flags import (
    PathsParser,
    declare_paths,
    declare_signer,
    paths_of,
    signer_of,
)
from accelscope.model.text import inert

PARSER = PathsParser
OPERANDS = "PATH..."
EXAMPLES = """\
  accelscope appraise --unsigned --out reports      on the host with the cards
  accelscope sign reports --key fleet.pem           where the key is kept
"""


def declare(parser: Parser) -> None:
    declare_paths(parser)
    declare_signer(parser)


def run(options: Options) -> int:
    paths = paths_of(options)
    signer = signer_of(options)
    from accelscope.reports.signing import sign

    outcomes = sign(paths, signer)
    for path, refusal in outcomes.items():
        if refusal:
            warn(f"did not sign {path}: {refusal}")
        else:
            write(f"signed  {inert(str(path))}\n")
    return 1 if any(outcomes.values()) else 0
