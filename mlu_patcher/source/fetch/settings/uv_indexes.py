"""The indexes that uv would ask for vLLM, in its order."""

import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

from mlu_patcher.errors import PatchError
from mlu_patcher.source.fetch.settings import values
from mlu_patcher.source.fetch.settings.installer import Source
from mlu_patcher.source.fetch.settings.uv_files import Table, UvFiles
from mlu_patcher.source.fetch.urls import anchored


def all_urls(files: UvFiles) -> list[str]:
    """Also of the indexes that are not asked for vLLM."""
    return [_url_of(index) for index in [*_of_variables(files), *_of_files(files)]]


def indexes_of(files: UvFiles, pin: str | None) -> list[Source]:
    """`pin` is the name of the index that vLLM is tied to."""
    if pin is not None:
        of_projects = [index for project in files.projects for index in project.tables("index")]
        for index in [*_of_variables(files), *of_projects]:
            if index.get("name", str) == pin:
                return [_source(files, index)]
        raise PatchError(f"uv's sources tie vllm to the index `{pin}`, which the project does not declare")
    declared = _first_of_each_name([*_of_variables(files), *_of_files(files)])
    defaults = [index for index in declared if index.get("default", bool)]
    ordered = [index for index in declared if index not in defaults] + defaults[:1]
    # An explicit index serves only the packages that are tied to it.
    sources = [_source(files, index) for index in ordered if not index.get("explicit", bool)]
    return sources if defaults else [*sources, Source(None, uploaded_before=_cutoff(files))]


def _url_of(index: Table) -> str:
    """With the login from `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`, unless it has a password or another name."""
    location, name = index.get("url", str), index.get("name", str)
    if not location:
        raise PatchError(f"uv's configuration file {index.file} has an index with no `url`")
    url = anchored(location, index.file.parent)
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not name or not (user or password):
        return url
    login = f"{user}:{password}" if password else user
    return re.sub(rf"^(https?://)({re.escape(user)}@)?(?![^/]*@)", lambda found: f"{found[1]}{login}@", url)


def _cutoff(files: UvFiles, *index: Table) -> datetime | None:
    """One for vLLM beats one for all packages, and an index's own beats only the latter. `false` lifts it."""
    by_package = [table.table("exclude-newer-package") for table in [*files.tables, *index]]
    in_order = [
        *(table.content.get(table.vllm_key()) for table in by_package),
        *(table.content.get("exclude-newer") for table in index),
        values.first_variable("UV_EXCLUDE_NEWER"),
        *(table.content.get("exclude-newer") for table in files.tables),
    ]
    stated = next((value for value in in_order if value is not None), False)
    if stated in (False, "false"):
        return None
    return values.cutoff(str(stated), "uv's exclude-newer", includes_the_day=True)


def _of_variables(files: UvFiles) -> Iterator[Table]:
    """As the `[[index]]` tables that they stand for."""
    for variable in ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL"):
        is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
        text = os.environ.get(variable, "").strip()
        for item in filter(None, [text] if is_default else text.split()):
            file = files.working_folder / variable
            content: dict[str, Any] = {"url": item}
            if named := re.fullmatch(r"([\w.-]+)=(.+)", item):
                content = {"name": named[1], "url": named[2]}
            elif not os.path.exists(files.working_folder / item):  # It may be the name of a file's index.
                file, content = next((one for one in _of_files(files) if one.get("name", str) == item), (file, content))
            yield Table(file, {**content, "default": is_default, "explicit": False})


def _of_files(files: UvFiles) -> Iterator[Table]:
    for table in files.tops:  # `[pip]` has no such key.
        yield from table.tables("index")
    for table in files.tables:
        yield from (Table(table.file, {"url": url}) for url in table.items("extra-index-url", str))
    for table in files.tables:
        if url := table.get("index-url", str):
            yield Table(table.file, {"url": url, "default": True})


def _first_of_each_name(indexes: list[Table]) -> list[Table]:
    kept: dict[object, Table] = {}
    for position, index in enumerate(indexes):
        kept.setdefault(index.get("name", str) or position, index)
    return list(kept.values())


def _source(files: UvFiles, index: Table) -> Source:
    ignored = index.items("ignore-error-codes", int)
    if "ignore-error-codes" not in index.content and re.match(r"https://[\w.]+\.pytorch\.\w+/", _url_of(index)):
        ignored = [403]  # uv knows that PyTorch's indexes answer so for a project that they lack.
    is_flat = index.get("format", str) == "flat"
    return Source(
        url=_url_of(index),
        is_flat=is_flat,
        uploaded_before=None if is_flat else _cutoff(files, index),
        ignored_statuses=tuple(ignored),
        authenticate=index.get("authenticate", str) or "auto",
    )
