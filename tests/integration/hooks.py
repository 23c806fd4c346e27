"""Aims a test's own shell at one moment inside a call."""


def hooked(sandbox, functions, keeps_helper=False):
    """Returns the options for a CLI whose commands define `functions` first.

    A function that has a tool's name runs in its place. The helper uses no tools, so it is turned
    off. tests/sim/test_executors.c aims at moments inside both executors.
    """
    (sandbox.root / "hook").write_text(functions)
    cli = sandbox.root / "bin/hooked"
    cli.write_text(f"""#!/bin/bash
        [[ $3 == use ]] && set -- "${{@:1:$#-1}}" "$(<{sandbox.root}/hook)"$'\\n'"${{!#}}"
        exec {sandbox.cli} "$@"
    """)
    cli.chmod(0o755)
    return f"cli={cli}" if keeps_helper else f"cli={cli},nohelper"


def before_moves(sandbox, script):
    """Returns the options for a CLI under which `script` runs once, as files are about to move."""
    return hooked(sandbox, f"""mv() {{
        mkdir /tmp/raced 2>/dev/null && {{ {script}; }} >/dev/null
        command mv "$@"
    }}""")
