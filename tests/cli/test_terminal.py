"""What a person sees in a terminal, and that a pipe gets all of it on whole lines."""

import json
import subprocess
import sys
from dataclasses import asdict

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlu_patcher.cli import layout
from mlu_patcher.cli.diagnostics import diagnostic, place
from mlu_patcher.manifest.errors import Location
from mlu_patcher.runtime.report.states import Record
from tests.support.index_server import IndexServer
from tests.support.terminal import in_terminal
from tests.support.world import entry, write_wheel

MODULE = "model_executor.layers.quantization.compressed_tensors.compressed_tensors_moe"
LONG = f"{MODULE}:process_weights_after_loading"
SOURCE = {MODULE: "def process_weights_after_loading(layer): ...", "a": "def size(x): ..."}
ODD_ID = "[bold]名前[/] :smile: \x1b[31m"
ODD_ID_AS_TEXT = "[bold]名前[/] :smile: \\x1b[31m"


@pytest.fixture
def long_names(world):
    world.install(SOURCE)
    world.patch(
        entry(LONG, "f"),
        entry("a:size", "g", id=ODD_ID, requires=["a_distribution_that_nobody_has_installed>=1.29"]),
        code="def f(layer): ...\ndef g(x): ...",
    )
    return world


def write_reports(world, *states_of_each):
    """A shipped patch that is in, one that is not, and two of the user's own."""
    for rank, (first, second) in enumerate(states_of_each):
        records = [
            Record("caches", "vllm.config:VllmConfig.compute_hash", "applied", "", "core"),
            Record("spawn", "vllm.utils:force_spawn", "skipped", "requires torch_mlu", "mlu"),
            Record(f"vllm.{LONG}", f"vllm.{LONG}", first, "", "mine", called=True),
            Record(ODD_ID, "vllm.a:size", second, "no room" if second == "failed" else "", "other"),
        ]
        report = {
            "format": 1,
            "host": "inference-node-7.rack-2.example",
            "pid": 4100 + rank,
            "process": f"VllmWorker-{rank}",
            "time": "2026-01-02T03:04:05Z",
            "vllm": "0.11.2",
            "digest": "0123456789abcdef",
            "patches": list(map(asdict, records)),
        }
        world.write({f"reports/{rank}.json": json.dumps(report)})


def positions(text, *names):
    return [text.index(name) for name in names]


@pytest.mark.parametrize("columns", [80, 40])
def test_list_fits_and_keeps_every_name(long_names, columns):
    screen = in_terminal(long_names, "list", columns=columns)
    assert screen.widest <= columns and screen.lines[0].startswith("skipped")
    for text in (f"vllm.{LONG}", ODD_ID_AS_TEXT, "a_distribution_that_nobody_has_installed>=1.29"):
        assert screen.shows(text)


def test_a_pipe_gets_one_plain_line_for_each_patch(long_names):
    applying, skipped, _ = long_names.cli("list", COLUMNS="40").stdout.splitlines()
    assert applying.split() == ["applies", "patches", "replace", f"vllm.{LONG}"]
    assert ODD_ID_AS_TEXT in skipped and "\x1b" not in skipped


def test_check_fits_and_keeps_every_name(long_names):
    for minor in range(11, 19):
        long_names.publish(f"0.{minor}.0", SOURCE if minor < 18 else {**SOURCE, MODULE: ""})
    arguments = ["check", "--vllm", "0.11.0", "--vllm", "0.15.0", "--vllm", "0.18.0"]
    screen = in_terminal(long_names, *arguments, exits=1)
    assert screen.widest <= 80
    guard = json.loads(long_names.cli(*arguments, "--format", "json", exits=1).stdout)["widest_guards"][0]["guard"]
    for text in (f"error vllm.{LONG}", "ok on 0.11.0, 0.15.0; error on 0.18.0", ODD_ID_AS_TEXT, f"(1) {guard}"):
        assert screen.shows(text)
    rows = long_names.cli(*arguments, exits=1).stdout.splitlines()
    assert [f"vllm.{LONG}", "ok", "error", guard] in [row.split() for row in rows]


def test_four_processes_fit_with_problems_first(world):
    fine = ("applied", "applied")
    write_reports(world, fine, ("skipped", "applied"), ("applied", "failed"), fine)
    screen = in_terminal(world, "status", "--from", "reports", exits=1)
    assert screen.widest <= 80
    for rank in range(4):
        assert screen.shows(f"#{rank + 1} VllmWorker-{rank} on inference-node-7.rack-2.example pid {4100 + rank}")
    for text in (f"vllm.{LONG}", ODD_ID_AS_TEXT, "applied in #1-2, #4; failed in #3", "no room"):
        assert screen.shows(text)
    piped = world.cli("status", "--from", "reports", exits=1).stdout
    assert piped.split("\n")[0].split() == ["process", *(f"VllmWorker-{rank}" for rank in range(4))]
    for text in ("\n".join(screen.lines), piped):
        found = positions(text, "vllm.a:size", "process_weights_after_loading", "compute_hash")
        assert found == sorted(found) and "force_spawn" not in text


def test_status_narrowed_to_a_set_still_fails_for_the_others(world):
    write_reports(world, ("applied", "failed"))
    text = world.cli("status", "--from", "reports", "--set", "mlu", exits=1).stdout
    assert "force_spawn" in text and "no room" in text and "compute_hash" not in text
    data = json.loads(world.cli("status", "--from", "reports", "--set", "mine", "--format", "json", exits=1).stdout)
    assert [record["set"] for record in data["processes"][0]["patches"]] == ["mine"] and data["problems"]
    assert "did you mean `mine`?" in world.cli("status", "--from", "reports", "--set", "mien", exits=2).stderr


def test_list_puts_own_patches_first_and_json_keeps_the_order_in_which_they_apply(world):
    world.install(SOURCE)
    world.write({"mine/set.yaml": "patches: [{target: 'vllm.a:X', value: 1, action: add}]"})
    world.env.update(MLU_PATCHER_PATH="mine", MLU_PATCHER_DISABLE="")
    assert world.cli("list").stdout.split()[:2] == ["applies", "mine"]
    sets = [patch["set"] for patch in json.loads(world.cli("list", "--format", "json").stdout)["patches"]]
    assert list(dict.fromkeys(sets)) == ["core", "mlu", "mine"]
    assert world.cli("list", "--set", "mine").stdout.splitlines()[1].startswith("1 of 1 patch would apply")


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_download_shows_a_bar_that_fits_and_then_goes(world, ignores_ranges):
    name = "vllm-0.11.2+a.vendors.build.with.a.long.name-cp38-abi3-manylinux_2_28_x86_64.whl"
    world.patch(entry("a:size", "f"), code="def f(x): ...")
    with IndexServer() as index:
        index.files[name] = write_wheel(world.root / name, name.split("-")[1], SOURCE, padding=200_000).read_bytes()
        index.ignores_ranges = ignores_ranges
        settings = {"PIP_INDEX_URL": index.url, "PIP_NO_INDEX": None, "PIP_FIND_LINKS": None}
        screen = in_terminal(world, "check", "--vllm", "latest", **settings)
        index.shutdown()
    assert screen.widest <= 80
    assert screen.shows(f"{name} ━") or screen.shows(f"{name} 100%")
    assert any("100%" in line for line in screen.lines)
    assert any(line.startswith("Checked 1 patch") for line in screen.at_the_end)
    assert not [line for line in screen.at_the_end if "%" in line or "Checking" in line]


def test_slow_work_says_what_it_is_doing(world):
    world.patch(entry("a:size", "f"), code="def f(x): ...")
    with IndexServer() as index:
        index.faults["page"] = ["stall"]
        settings = {"PIP_INDEX_URL": index.url, "PIP_NO_INDEX": None, "PIP_FIND_LINKS": None}
        screen = in_terminal(world, "check", "--vllm", "latest", exits=2, **settings)
        index.shutdown()
    assert screen.shows("Reading vLLM's source")
    assert screen.at_the_end[0].startswith("error: ")


def test_slow_libraries_are_loaded_only_when_they_are_needed(long_names):
    long_names.patch(entry(LONG, "f"), code="def f(layer): ...")
    long_names.run(
        f"""
        import sys, vllm.{MODULE}
        assert states() == ["applied"]
        assert not {{"rich", "click", "mlu_patcher.cli"}} & sys.modules.keys()
        """,
        MLU_PATCHER_REPORT_DIR="reports",
    )
    for command in ("--help", "check"):
        imported = long_names.python("-X", "importtime", "-m", "mlu_patcher", command).stderr
        assert " click\n" in imported and " rich" not in imported
        assert " yaml" not in imported, "the manifest was remembered"


@given(st.text("ab .:/[,名1m", max_size=120), st.integers(4, 40), st.integers(0, 12))
def test_folding_loses_no_letter_and_no_colour(text, width, indent):
    styled = click.style(text, bold=True)
    lines = list(layout.folded(styled, width, indent))
    assert all(layout.width_of(line.rstrip()) <= width for line in map(click.unstyle, lines))
    assert "".join(lines).replace(" ", "") == styled.replace(" ", "")


def test_carets_follow_a_line_that_is_folded(tmp_path):
    file = tmp_path / "set.yaml"
    file.write_text("- {id: 名, target: vllm.config.model:ModelConfig.get_size} # Why.\n", "utf-8")
    *_, excerpt = diagnostic("error", "", "gone", Location(file, 1, 19), [])
    assert list(map(click.unstyle, excerpt.fitted(41))) == [
        "1 | - {id: 名, target: vllm.config.model:",
        "  |                    ^^^^^^^^^^^^^^^^^^",
        "  | ModelConfig.get_size} # Why.",
        "  | ^^^^^^^^^^^^^^^^^^^^^",
    ]


def test_a_path_stays_whole_for_a_click():
    path = "a_folder/" * 5 + "file.py:3"
    assert list(place(path, "what is wrong").fitted(40)) == [f"  --> {path}:", "      what is wrong"]


def test_a_dumb_terminal_gets_no_control_codes(world):
    world.install({})
    world.patch(entry("a:size", "f"), code="def f(x): ...")
    assert "\x1b" not in in_terminal(world, "check", exits=1, TERM="dumb").raw


def test_results_come_although_stderr_is_closed(world):
    command = ["sh", "-c", '"$0" -m mlu_patcher schema 2>&-', sys.executable]
    assert json.loads(subprocess.run(command, env=world.env, capture_output=True, check=True).stdout)["title"]
