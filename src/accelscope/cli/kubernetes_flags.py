"""Declares and reads the flags that `device-plugin` and `dra-driver` share, and imports gRPC."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from accelscope.cli.commands import serve
from accelscope.cli.options import Options, Parser
from accelscope.cli.output import Failed, WrongUsage
from accelscope.cli.slice_flags import declare_cdi_dir, declare_preloads
from accelscope.sampling.settings import checked_seconds

if TYPE_CHECKING:
    from accelscope.reports import Fleet


def declare_slicing(parser: Parser, reclaimed: str) -> None:
    """Declares how slices are made and released. `reclaimed` names the slice, for the help."""
    declare_preloads(parser)
    parser.switch("--allow-unenforced", "offer slices even if nothing would enforce their caps")
    meaning = f"wait this long before releasing {reclaimed} (default: 60)"
    parser.value("--reclaim-after", "SECONDS", checked_seconds, 60.0, meaning)
    declare_cdi_dir(parser)


def declare_reports(parser: Parser, meaning: str) -> None:
    """Declares --reports, with `meaning` as its help, and --trust."""
    parser.values("--reports", "PATH", meaning)
    parser.values("--trust", "FILE", "trust reports that are signed by these public keys")


def reports_loader(options: Options) -> Callable[[], Fleet] | None:
    """Returns a function that loads the trusted reports, if any were named."""
    if not (options.reports or options.trust):
        return None
    if not options.trust:
        raise WrongUsage("--reports needs --trust: anyone can sign made-up results")
    if not options.reports:
        raise WrongUsage("--trust needs --reports")
    from accelscope.reports import ReportError, load_public_keys, trusted_cards

    try:
        keys = load_public_keys(options.trust)
    except ReportError as error:
        raise Failed(str(error)) from None
    return lambda: trusted_cards(options.reports, keys)


def kubelet_folder(options: Options, flag: str, default: str) -> str:
    """Returns the folder that `flag` names, or else `default` under the host root."""
    given: str | None = getattr(options, flag.removeprefix("--").replace("-", "_"))
    folder = given or os.path.abspath(options.host_root).rstrip("/") + default
    if not os.path.isdir(folder):
        raise Failed(f"{folder} is no folder; is this a node? See {flag}")
    return folder


@contextlib.contextmanager
def importing_grpc(needs: str) -> Iterator[None]:
    """Surrounds the first import of gRPC. A missing package ends the command, saying `needs`."""
    serve.prepare_grpc()
    try:
        yield
    except ImportError as error:
        raise Failed(f"{needs} ({error}); in a clone, run: pip install '.[kubernetes]'") from None
