"""What all of the `headrace` commands have in common, and `headrace run`."""

import os
import subprocess
import sys

import pytest

import headrace
from commands import command_line, in_new_process, in_this_process, run


def test_run_passes_on_arguments_and_the_exit_status(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(__name__, sys.argv[1:]); sys.exit(3)")
    for start in (["script.py"], ["-u", "-W", "ignore", "-m", "script"]):
        result = in_new_process("run", *start, "--help", "-I", "a b", folder=tmp_path)
        assert (result.status, result.out) == (3, "__main__ ['--help', '-I', 'a b']\n")


@pytest.mark.parametrize(
    "arguments", [[], ["walk"], ["run", "-I", "x.py"], ["run", "-X", "dev", "-uE", "x.py"]]
)
def test_bad_command_lines(arguments):
    result = in_new_process(*arguments)
    assert result.status == 2
    assert result.err.startswith("headrace") and "Traceback" not in result.err


def test_help_and_version_need_no_numpy():
    code = (
        "import sys, headrace.cli as c; c.main(['-h']); c.main(['--version']); print('numpy' in sys.modules)"
    )
    output = run([sys.executable, "-c", code]).out
    assert output.startswith("usage:") and output.endswith(f"headrace {headrace.__version__}\nFalse\n")


def test_help_for_one_command(capsys):
    asked = in_this_process(capsys, "help", "check")
    assert asked.status == 0 and asked.out.startswith("usage: headrace check")


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        environment = os.environ | {"HEADRACE_CACHE": str(tmp_path)}
        command = command_line("cache", "clear")
        done = subprocess.run(command, env=environment, stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_causes_no_traceback(capsys, monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr("headrace.tools.machine.describe_machine", interrupted)
    assert in_this_process(capsys, "info") == (130, "", "")


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "prometheus_client.py").write_text("raise ModuleNotFoundError(name='prometheus_client')")
    done = in_new_process("serve", "--model_base_path=x", folder=tmp_path, PYTHONPATH=str(tmp_path))
    assert done.status == 2
    assert done.err == (
        "headrace serve: Serving needs the package prometheus_client. "
        "Install it with: pip install 'headrace[serve]'\n"
    )
