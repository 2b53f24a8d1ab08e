"""vllm-ascend's Python, from the package index."""

import io
import zipfile

import pypi_simple

from mlu_patcher.source.fetch.index_settings import read_index_settings
from mlu_patcher.source.fetch.web import Client


def download_ascend(version, folder):
    settings = read_index_settings()
    with pypi_simple.PyPISimple(settings.index or pypi_simple.PYPI_SIMPLE_ENDPOINT) as index:
        files = index.get_project_page("vllm-ascend").packages
    url = next(file.url for file in files if file.filename.startswith(f"vllm_ascend-{version}-"))
    client = Client(settings)
    with client.session, zipfile.ZipFile(io.BytesIO(client.get(url, {}, lambda response: response.content))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
