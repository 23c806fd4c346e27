"""Makes the stand-in's replies lie, in frames that are well formed.

Run as a program, this is the `filter` of such a fault: forgery.py EDIT_FILE < REPLY.
"""

import ast
import base64
import gzip
import re
import sys
from pathlib import Path

_FRAME = re.compile(rb"<<(\w+) (\S*) \d+ ok \1>>")


def _program(sandbox, edit):
    path = sandbox.root / f"forgery-{len(list(sandbox.root.glob('forgery-*')))}"
    path.write_text(repr(edit))
    return f"{sys.executable} -S {__file__} {path}"


def editing(sandbox, pattern, replacement):
    """A filter that applies re.sub to the records of a reply."""
    return _program(sandbox, {"pattern": pattern, "replacement": replacement})


def answering(sandbox, payload, status=b"ok"):
    """A filter that puts `payload`, as it stands, in the frame."""
    return _program(sandbox, {"payload": payload, "status": status})


def _forge(reply, edit):
    nonce, payload = _FRAME.search(reply).groups()
    if "pattern" in edit:
        records = gzip.decompress(base64.b64decode(payload))
        records = re.sub(edit["pattern"], edit["replacement"], records)
        edit = {"payload": base64.b64encode(gzip.compress(records, 1)), "status": b"ok"}
    payload = edit["payload"]
    return b"<<%s %s %d %s %s>>\n" % (nonce, payload, len(payload), edit["status"], nonce)


if __name__ == "__main__":
    sys.stdout.buffer.write(
        _forge(sys.stdin.buffer.read(), ast.literal_eval(Path(sys.argv[1]).read_text())))
