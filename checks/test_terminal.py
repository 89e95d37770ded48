"""The trainer as a job of an interactive shell, on a pseudo-terminal."""

import fcntl
import json
import os
import pty
import select
import shlex
import struct
import termios

import pytest
from support import LANISTA, TEST_PLAYER, free_port

PROMPT = "ready> "
DASHBOARD_OPENS = "\x1b[?1049h"
DASHBOARD_CLOSES = "\x1b[?1049l"
# Reached only if something hangs.
PATIENCE = 300


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.unread = b""
        self.process, self.terminal = pty.fork()
        if self.process == 0:
            os.chdir(folder)
            variables = os.environ | {"PS1": PROMPT, "TERM": "xterm", "LC_ALL": "C", "HISTFILE": os.devnull}
            os.execvpe("bash", ["bash", "--norc", "--noediting", "-i"], variables)
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
        self.until(PROMPT)

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def until(self, words):
        """Returns what is printed before `words`."""
        while words.encode() not in self.unread:
            assert select.select([self.terminal], [], [], PATIENCE)[0], f"{words!r} is not in {self.unread!r}"
            self.unread += os.read(self.terminal, 65536)
        before, _, self.unread = self.unread.partition(words.encode())
        return before.decode()

    def learn(self, max_steps):
        """The command that trains for so long."""
        settings = {"max_steps": max_steps, "summary_freq": 2000, "network_settings": {"hidden_units": 8}}
        (self.folder / "config.yaml").write_text(json.dumps({"default_settings": settings}))
        game = [f"--base-port={free_port()}", "--env", TEST_PLAYER, "--env-args", "pendulum"]
        return shlex.join([LANISTA, "learn", "config.yaml", *game])

    def echoes_keys(self):
        return bool(termios.tcgetattr(self.terminal)[3] & termios.ECHO)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    # The shell passes the hang-up on to its jobs.
    os.close(shell.terminal)
    os.waitpid(shell.process, 0)


def test_a_run_started_in_the_background_prints_plain_lines_to_its_end(shell):
    # `wait` also returns when its job is stopped, but then with a status above 128.
    shell.type(shell.learn(max_steps=4000) + ' & wait $!; echo "status" $?\n')
    printed = shell.until("status ")
    assert shell.until("\r\n") == "0", printed
    assert "Step: 4000" in printed and "\x1b" not in printed


def test_the_dashboard_gives_way_to_ctrl_z_and_bg_and_returns_with_fg(shell, tmp_path):
    shell.type(shell.learn(max_steps=1e12) + "\n")
    shell.until(DASHBOARD_OPENS)
    shell.until("Pendulum")
    shell.type("\x1a")
    assert DASHBOARD_CLOSES in shell.until("Stopped")
    shell.until(PROMPT)

    shell.type("bg\n")
    assert DASHBOARD_OPENS not in shell.until("Pendulum")
    assert shell.echoes_keys()

    shell.type("fg\n")
    shell.until(DASHBOARD_OPENS)
    assert not shell.echoes_keys()
    shell.type("q")
    shell.until("Learning was interrupted")
    shell.until(PROMPT)
    assert shell.echoes_keys()
    shell.type('echo "status" $?\n')
    shell.until("status ")
    assert shell.until("\r\n") == "0"
    assert (tmp_path / "results" / "ppo" / "Pendulum.onnx").exists()
