import os
import re
import subprocess

from tests.support.world import ROOT, write_files


def test_the_readmes_example(vllm, tmp_path):
    readme = (ROOT / "README.md").read_text()
    files = dict(re.findall(r"```(?:yaml|python)\n# (my-patches/\S+)\n(.*?)```", readme, re.DOTALL))
    commands = next(block for block in re.findall(r"```sh\n(.*?)```", readme, re.DOTALL) if "my-patches" in block)
    variables = vllm.variables(PATH=f"{vllm.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    result = subprocess.run(
        ["sh", "-ec", commands], cwd=write_files(tmp_path, files), env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 errors, 0 warnings" in result.stdout
    tokens, uuid = re.search(r"# prints (\S+) (\S+?)\.\.\.", commands).groups()
    assert result.stdout.splitlines()[-1].startswith(f"{tokens} {uuid}")
