"""Run a gazewave command in a child process that pauses at a selected file operation."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def pause_command(event, path_pattern, *arguments):
    """Yield the process once it raises the audit `event` with a path matching `path_pattern`.

    Closing its standard input resumes it.
    """
    command = [sys.executable, "-P", __file__, event, path_pattern, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "paused\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def kill_command(event, path_pattern, *arguments):
    """Send SIGKILL to a command at the point that `pause_command` takes."""
    with pause_command(event, path_pattern, *arguments):
        pass


def _run_command(pause_event, path_pattern, *arguments):
    from gazewave.cli.main import main

    def pause_on_match(event, values):
        if event == pause_event:
            paths = " ".join(map(str, values[:2])).replace("\\", "/")
            if re.search(path_pattern, paths):
                print("paused", flush=True)
                sys.stdin.read()

    sys.addaudithook(pause_on_match)
    return main(arguments)


if __name__ == "__main__":
    sys.exit(_run_command(*sys.argv[1:]))
