import dataclasses
import os
import pickle

import pytest

from mlu_patcher.cache_entries import CacheEntry
from mlu_patcher.errors import PatchError
from mlu_patcher.manifest import cached_sets, reader
from mlu_patcher.manifest.discovery import set_at
from mlu_patcher.manifest.patch import ADD

MANIFEST = """
patches:
  - {target: 'vllm.a:T[vllm.a:C]', action: add, value: {1: [2026-01-02 03:04:05+01:00, 2026-01-02]}, env: {A: true}}
  - {target: 'vllm.a:f', replacement: '.m:f', when: '.m:g', ignore: [conflict], watch: ['vllm.a:g']}
"""


@pytest.fixture
def patch_set(world, monkeypatch):
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(world.root / "cache"))
    return set_at(world.write({"set/a.yaml": MANIFEST}) / "set")


def read(patch_set):
    return list(map(dataclasses.asdict, cached_sets.read_set(patch_set)))


def entry_file(world):
    (file,) = (world.root / "cache/sets").iterdir()
    return file


def test_a_second_read_needs_no_reader(patch_set, monkeypatch):
    first = read(patch_set)
    monkeypatch.setattr(reader, "read_sets", None)
    assert read(patch_set) == first and cached_sets.read_set(patch_set)[0].action is ADD


def test_an_edit_is_seen_whatever_the_files_size_and_time(world, patch_set):
    (manifest,) = patch_set.manifests
    read(patch_set)
    status = manifest.stat()
    manifest.write_text(manifest.read_text().replace("vllm.a:f", "vllm.a:h"))
    os.utime(manifest, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(patch_set)[1]["id"] == "vllm.a:h" and entry_file(world)
    manifest.write_text("patches: 1")
    with pytest.raises(PatchError, match="must be a list"):
        read(patch_set)


def test_a_damaged_foreign_or_unwritable_cache_only_costs_time(world, patch_set, monkeypatch):
    first, file = read(patch_set), entry_file(world)
    file.write_bytes(file.read_bytes()[:-9])
    assert read(patch_set) == first
    entry = CacheEntry(str(file), cached_sets._key_of(patch_set), patch_set.manifests)
    assert entry.read()
    entry.write(pickle.dumps([print]))
    assert read(patch_set) == first
    monkeypatch.setenv("MLU_PATCHER_CACHE_DIR", str(file))
    assert read(patch_set) == first
