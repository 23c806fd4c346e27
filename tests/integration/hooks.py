"""Aims a test's own shell at one moment inside a call."""


def hooked(sandbox, functions):
    """Returns the option for a CLI whose commands define `functions` first.

    A function that has a tool's name runs in its place.
    """
    (sandbox.root / "hook").write_text(functions)
    cli = sandbox.root / "bin/hooked"
    cli.write_text(f"""#!/bin/bash
        [[ $3 == use ]] && set -- "${{@:1:$#-1}}" "$(<{sandbox.root}/hook)"$'\\n'"${{!#}}"
        exec {sandbox.cli} "$@"
    """)
    cli.chmod(0o755)
    return f"cli={cli}"


def before_moves(sandbox, script):
    """Returns the option for a CLI under which `script` runs once, as files are about to move."""
    return hooked(sandbox, f"""perl() {{
        mkdir /tmp/raced 2>/dev/null && {{ {script}; }} >/dev/null
        command perl "$@"
    }}""")
