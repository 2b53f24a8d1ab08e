"""`python -m MODULE` many times over, each in a fork of one process that has done the slow imports."""

import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback


class Forker:
    def __init__(self, module, *imports):
        command = [sys.executable, "-I", __file__, module, *imports]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={})

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.communicate()

    def run(self, arguments, env, cwd):
        print(json.dumps([list(map(str, arguments)), env, str(cwd)]), file=self._process.stdin, flush=True)
        return subprocess.CompletedProcess(arguments, *json.loads(self._process.stdout.readline()))


def _serve(module, *imports):
    for name in imports:
        importlib.import_module(name)
    for line in sys.stdin:
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            if not (child := os.fork()):
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(stdout.fileno(), 1)
                os.dup2(stderr.fileno(), 2)
                os._exit(_run(module, *json.loads(line)))
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            stdout.seek(0)
            stderr.seek(0)
            print(json.dumps([status, stdout.read(), stderr.read()]), flush=True)


def _run(module, arguments, env, cwd):
    signal.alarm(120)
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        return int(end.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    _serve(*sys.argv[1:])
