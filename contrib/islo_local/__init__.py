"""A local stand-in for the islo CLI.

A test run starts this program thousands of times, so start-up is most of its cost. That is why
it does without argparse, subprocess, json and typing, and imports the rest where it is used.
"""


class CliError(Exception):
    """A failure of the CLI itself, as opposed to one of the command that it ran."""
