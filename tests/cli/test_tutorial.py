"""Follows docs/tutorial.md as a reader would, so that the page cannot part from the commands.

A code block with a `title` is a file to save under that name. A `console` block holds commands, each followed by what
it prints, in which `...` stands for any text. A command must exit 0, unless the page shows its code with `echo $?`.
"""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"

CODE_BLOCK = re.compile(r"^```(?P<heading>[^\n]*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_HEADING = re.compile(r'\w+ title="(?P<name>.+)"')
SHELL_STEP = re.compile(
    r"""
    \$\ (?P<command>(?:[^"\n]|"[^"]*")+)\n   # A command runs over several lines only inside double quotes.
    (?P<shown>(?:(?!\$\ ).*\n)*)
    (?:\$\ echo\ \$\?\n(?P<exit_code>\d+)\n)?
    """,
    re.VERBOSE,
)


def matches(shown, printed):
    pattern = ".*".join(re.escape(text) for text in shown.split("..."))
    return re.fullmatch(pattern, printed, re.DOTALL) is not None


def follow_console_block(block, folder):
    steps = list(SHELL_STEP.finditer(block))
    assert "".join(step[0] for step in steps) == block, "Part of this block is neither a command nor its output."
    # The page's `python` and `batchcredal` must be those of the environment that is being tested.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for step in steps:
        finished = subprocess.run(
            ["sh", "-c", step["command"]],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        transcript = f"$ {step['command']}\n{finished.stdout}"
        assert finished.returncode == int(step["exit_code"] or 0), transcript
        assert matches(step["shown"], finished.stdout), f"{transcript}\nBut the page shows:\n{step['shown']}"


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="the tutorial's commands need a POSIX shell")
def test_the_tutorials_commands_print_and_exit_as_the_page_shows(tmp_path):
    for block in CODE_BLOCK.finditer(TUTORIAL.read_text(encoding="utf-8")):
        if file := FILE_HEADING.fullmatch(block["heading"]):
            (tmp_path / file["name"]).write_text(block["body"], encoding="utf-8")
        else:
            assert block["heading"] == "console", f"This block would go untested:\n{block[0]}"
            follow_console_block(block["body"], tmp_path)
    assert "More of them would bring it nearer" in (tmp_path / "report.html").read_text(encoding="utf-8")
