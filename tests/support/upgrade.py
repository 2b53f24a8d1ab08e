"""A toy plugin between two toy releases. Its lines say what is expected of them, as in `# -> error call-mismatch`."""

import json
import re

OLD, NEW = "0.1.0", "0.2.0"
RELEASES = ("--based-on", OLD, "--vllm", NEW)


def set_up(world, old, new, plugin):
    """A text in place of a dict stands for the module `vllm.m`, or for the file `plug/a.py`."""
    for version, modules in ((OLD, old), (NEW, new)):
        world.publish(version, modules if isinstance(modules, dict) else {"m": modules})
    files = plugin if isinstance(plugin, dict) else {"a.py": plugin}
    world.write({f"plug/{name}": text for name, text in {"__init__.py": "", **files}.items()})


def result_of(world, *arguments, **variables):
    done = world.python(
        "-m", "mlu_patcher", "check", *(arguments or ("plug", *RELEASES)), "--format", "json", **variables
    )
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    result = json.loads(done.stdout)["results"][0]
    every = [*result["findings"], *(finding for patch in result["patches"] for finding in patch["findings"])]
    assert done.returncode == any(finding["severity"] == "error" for finding in every)
    return result


def marked(world):
    return {
        (path.relative_to(world.root).as_posix(), number, *mark)
        for path in sorted((world.root / "plug").rglob("*"))
        if path.suffix in (".py", ".yaml")
        for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1)
        for mark in re.findall(r"-> (error|warning|note) ([a-z-]+)", line)
    }


def places(findings):
    return {(finding["file"], finding["line"], finding["severity"], finding["code"]) for finding in findings}


def check_as_marked(world, old, new, plugin, *arguments):
    """The findings, which are exactly those that the plugin's lines are marked with."""
    set_up(world, old, new, plugin)
    findings = result_of(world, *arguments)["findings"]
    assert places(findings) == marked(world), [(one["line"], one["message"]) for one in findings]
    return findings


def unlisted(findings, outcome):
    """The errors and warnings of `check` that are not in the outcome of `rebase`."""
    reported = {(one["file"], one["line"], one["code"]) for one in findings if one["severity"] != "note"}
    return reported - {(one["file"], one["line"], one["code"]) for one in outcome["findings"]}
