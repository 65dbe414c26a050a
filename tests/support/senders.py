"""Outside LSL streams in LSL's default session, on loopback only.

As a program, it sends the streams in its argument and reads commands from standard input.
"""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager


@contextmanager
def start_sender(*streams):
    """Yield a process that sends `streams`, each [name, format, source ID]. Sample n is n."""
    command = [sys.executable, __file__, json.dumps(streams)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as sender:
        try:
            assert sender.stdout.readline() == "ready\n"
            yield sender
        finally:
            sender.kill()


def send_command(sender, command):
    """Send `command` ("count" or "stop") to `sender`, and return the number of samples sent."""
    print(command, file=sender.stdin, flush=True)
    return int(sender.stdout.readline())


def _main():
    import pylsl

    from gazewave.streams import lsl

    lsl.join_network(lsl.LslNetwork())
    outlets = [
        (
            channel_format,
            pylsl.StreamOutlet(pylsl.StreamInfo(name, "EEG", 2, 100, channel_format, source_id)),
        )
        for name, channel_format, source_id in json.loads(sys.argv[1])
    ]
    sent_count, stop = [0], threading.Event()

    def send_samples():
        while not stop.wait(0.01):
            index = sent_count[0]
            for channel_format, outlet in outlets:
                # The second text is Latin-1, as some Windows programs send.
                text = [str(index).encode(), b"\xb5V"]
                outlet.push_sample(
                    text
                    if channel_format == "string"
                    else [index % 128 if channel_format == "int8" else index] * 2
                )
            sent_count[0] += 1

    thread = threading.Thread(target=send_samples, daemon=True)
    thread.start()
    print("ready", flush=True)
    for command in sys.stdin:
        if command == "stop\n":
            stop.set()
            thread.join()
            time.sleep(0.02)
        print(sent_count[0], flush=True)


if __name__ == "__main__":
    _main()
