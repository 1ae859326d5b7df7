import subprocess
import sys

from click.testing import CliRunner

from torchface.cli import COMMANDS, main, printable


def test_help_lists_every_command():
    result = CliRunner().invoke(main, ["--help"], catch_exceptions=False)
    listed = [line.split()[0] for line in result.stdout.split("Commands:\n")[1].splitlines()]
    assert listed == list(COMMANDS)


def test_an_unknown_command_is_a_usage_error():
    result = CliRunner().invoke(main, ["options"])
    assert result.exit_code == 2 and "No such command" in result.stderr


def test_a_message_stays_one_line_whatever_the_file_name():
    assert printable("é\n\x1b[0m\udcff") == r"é\n\x1b[0m\udcff"


def test_the_library_loads_no_command_line_library():
    code = "import sys, torchface, torchface.io.labels; sys.exit('click' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_command_that_imports_torchvision_ends_quietly():
    done = subprocess.run([sys.executable, "-m", "torchface", "evaluate", "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
