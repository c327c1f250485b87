"""Makes starting `accelscope serve` fail, as it would on a machine with no process to spare."""

import errno
import os
import sys


def refuse_agent(event, arguments):
    if event == "subprocess.Popen" and "serve" in arguments[1]:
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))


sys.addaudithook(refuse_agent)
